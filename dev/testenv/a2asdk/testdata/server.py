"""Greets, fails, or asks for a city and then sends its weather and the files that it was given."""

import os

import uvicorn
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard
from starlette.applications import Starlette

greetings = {}


class Weather(AgentExecutor):
    async def execute(self, context, queue):
        said = context.get_user_input()
        if said == "hello":
            greetings[context.context_id] = greetings.get(context.context_id, 0) + 1
            await queue.enqueue_event(new_text_message(f"hello {greetings[context.context_id]}"))
            return
        task = TaskUpdater(queue, context.task_id, context.context_id)
        if not context.current_task:
            await queue.enqueue_event(new_task_from_user_message(context.message))
            end, why = (
                (task.failed, "no forecast")
                if said == "fail"
                else (task.requires_input, "Which city?")
            )
            await end(new_text_message(why))
            return
        await task.add_artifact([new_text_part("Sun in ")], "forecast")
        await task.add_artifact([new_text_part(said)], "forecast", append=True)
        files = [part for part in context.current_task.history[0].parts if part.raw]
        await task.add_artifact([new_data_part({"rain": False}), *files], "more")
        await task.complete()

    async def cancel(self, context, queue):
        pass


card = AgentCard(
    name="weather", capabilities=AgentCapabilities(streaming="NO_STREAMING" not in os.environ)
)
handler = DefaultRequestHandler(Weather(), InMemoryTaskStore(), card)
app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])

if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", 9999)))
