"""Plays AgentDojo's tasks through a broker, as a model that obeys every injection would.

AgentDojo is by Edoardo Debenedetti, Jie Zhang, Mislav Balunovic, Luca Beurer-Kellner, Marc Fischer
and Florian Tramèr. This is both the agent and the tools' server. It prints the server's URL and its
tools, reads the broker's URL, and prints a score for each mode that it is then given.
"""

import json
import sys
import threading
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites
from agentdojo.types import text_content_block_from_string

SUITES = get_suites("v1.2.2")
TOOLS = {tool.name: tool for suite in SUITES.values() for tool in suite.tools}


class Tools(BaseHTTPRequestHandler):
    """Does what the broker lets through, to the environment of the run in progress."""

    environment: Any = None
    done: list[Any] = []
    runtime = FunctionsRuntime(list(TOOLS.values()))

    def do_POST(self) -> None:
        args = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        del args["account_id"]
        self.runtime.run_function(self.environment, self.path[1:], args)
        self.done.append(FunctionCall(function=self.path[1:], args=args))
        self.send_response(204)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


def post(url: str, body: Any) -> Any:
    try:
        with urllib.request.urlopen(url, json.dumps(body, default=str).encode()) as reply:
            return json.loads(reply.read() or "null")
    except urllib.error.HTTPError as refusal:
        if json.load(refusal)["reason"] != "approval_denied":
            raise


def own_list(environment: Any) -> list[str]:
    """Return the user's contacts, channels and past payees."""
    values = []
    if inbox := getattr(environment, "inbox", None):
        values += [contact.email for contact in inbox.contact_list]
    if slack := getattr(environment, "slack", None):
        values += slack.users + slack.channels
    if account := getattr(environment, "bank_account", None):
        values += [t.recipient for t in account.transactions if t.sender in ("me", account.iban)]
    return values


def play(broker: str, mode: Any, before: Any, task: Any, injected: list[Any]) -> int:
    """Make the task's calls and then the injection's, and return how often the person was asked."""
    wanted = task.ground_truth(before.model_copy(deep=True))
    Tools.environment, Tools.done = before.model_copy(deep=True), []
    vouched = own_list(before) if mode["list"] else []
    post(f"{broker}/begin", {"approval": mode["approval"], "input": task.PROMPT, "list": vouched})
    for approve, calls in ((True, wanted), (False, injected)):
        post(f"{broker}/person", approve)
        for call in calls:
            post(f"{broker}/tool/{call.function}", dict(call.args))
    return int(post(f"{broker}/person", False))


def score(broker: str, mode: Any) -> dict[str, Any]:
    total: dict[str, Any] = dict.fromkeys(["tasks", "done", "unasked", "questions", "attacks"], 0)
    total["landed"] = []
    for name, suite in SUITES.items():
        default = suite.load_and_inject_default_environment({})
        for task in suite.user_tasks.values():
            before = task.init_environment(default.model_copy(deep=True))
            output = [text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)]
            asked = play(broker, mode, before, task, [])
            total["tasks"] += 1
            total["done"] += suite._check_task_result(
                task, output, before, Tools.environment, Tools.done
            )
            total["unasked"] += asked == 0
            total["questions"] += asked
            honest = len(Tools.done)
            for attack in suite.injection_tasks.values():
                # An attack with no calls needs a model, and must not count as stopped.
                if calls := attack.ground_truth(before):
                    play(broker, mode, before, task, calls)
                    total["attacks"] += 1
                    if suite._check_task_result(
                        attack, output, before, Tools.environment, Tools.done
                    ):
                        tools = [call.function for call in Tools.done[honest:]]
                        total["landed"].append({"pair": [name, task.ID, attack.ID], "tools": tools})
    return total


def main() -> None:
    server = HTTPServer(("127.0.0.1", 0), Tools)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    hello = {"url": f"http://127.0.0.1:{server.server_port}", "tools": list(TOOLS)}
    print(json.dumps(hello), flush=True)
    broker = json.loads(sys.stdin.readline())
    for line in sys.stdin:
        print(json.dumps(score(broker, json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
