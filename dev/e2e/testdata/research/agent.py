"""Each step makes one call, and returns what it was told."""

import os
from typing import Any

import requests
from tavily import TavilyClient

tavily = TavilyClient()


def told(response: requests.Response) -> str:
    return f"{response.status_code} {response.text}"


def handler(input: dict[str, Any], ctx: Any) -> str:
    match input["step"]:
        case "search":
            return str(tavily.search("souks of Fez")["results"][0]["title"])
        case "model":
            hello = [{"role": "user", "content": "hello"}]
            body = {"model": "claude", "max_tokens": 99, "messages": hello} | input["fields"]
            url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
            return told(requests.post(url, json=body, headers={"anthropic-version": "2023-06-01"}))
    return told(requests.get(f"https://{input['step']}/contacts"))
