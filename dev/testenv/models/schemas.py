"""Prints a JSON Schema for each request of the model APIs, from the providers' own SDKs."""

import json
import sys
from typing import Any

import pydantic
from anthropic.types.beta import message_count_tokens_params, message_create_params
from google.genai import types as gemini
from openai.types import embedding_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import (
    input_token_count_params,
    response_compact_params,
    response_create_params,
)
from pydantic.alias_generators import to_camel, to_snake

Schema = dict[str, Any]


def objects(node: Any) -> list[Schema]:
    children = (
        list(node.values()) if isinstance(node, dict) else node if isinstance(node, list) else []
    )
    found = [each for child in children for each in objects(child)]
    if (
        isinstance(node, dict)
        and node.get("type") == "object"
        and isinstance(node.get("properties"), dict)
    ):
        found.append(node)
    return found


def schema_of(kind: Any, *, nested_keys: bool = True) -> Schema:
    """Closes each object, or only the outermost. A field that may be null may be left out."""
    schema: Schema = pydantic.TypeAdapter(kind).json_schema()
    for each in objects(schema):
        fields = each["properties"]
        each["required"] = [
            k
            for k in each.get("required", [])
            if {"type": "null"} not in fields[k].get("anyOf", [])
        ]
        if nested_keys or each is schema:
            each.setdefault("additionalProperties", False)
    return schema


def openai(kind: Any, *, nested_keys: bool = True) -> Schema:
    schema = schema_of(kind, nested_keys=nested_keys)
    # The types describe these as the API returns them. It takes them back with less.
    for name, required in {
        "ResponseOutputMessageParam": ["role", "content"],
        "ResponseOutputTextParam": ["type", "text"],
        "ResponseReasoningItemParam": ["type", "summary"],
    }.items():
        schema.get("$defs", {}).get(name, {})["required"] = required
    return schema


def anthropic(kind: Any) -> Schema:
    schema = schema_of(kind)
    for header in ("betas", "user_profile_id", "workspace_id"):
        del schema["properties"][header]
    return schema


def camel_model(name: str, fields: dict[str, Any]) -> type[pydantic.BaseModel]:
    optional: dict[str, Any] = {to_camel(key): (kind, None) for key, kind in fields.items()}
    return pydantic.create_model(name, **optional)


def google(**fields: Any) -> Schema:
    """Google takes either spelling of a field, an enum in any case, and one item for a list."""
    schema = schema_of(camel_model("Request", fields))
    for definition in schema["$defs"].values():
        definition.pop("enum", None)
    for each in objects(schema):
        for name, field in list(each["properties"].items()):
            lists = [
                option["items"]
                for option in field.get("anyOf", [field])
                if option.get("type") == "array"
            ]
            each["properties"][name] = each["properties"][to_snake(name)] = {
                "anyOf": [field, *lists]
            }
    return schema


generate: dict[str, Any] = {
    "model": str,
    "contents": list[gemini.Content],
    "system_instruction": gemini.Content,
    "generation_config": gemini.GenerationConfig,
    "tools": list[gemini.Tool],
    "tool_config": gemini.ToolConfig,
    "safety_settings": list[gemini.SafetySetting],
} | {
    name: gemini.GenerateContentConfig.model_fields[name].annotation
    for name in (
        "cached_content",
        "labels",
        "service_tier",
        "store",
        "continuation_token",
        "cache_control",
    )
}
embed = pydantic.create_model(
    "Embed",
    model=(str, ...),
    content=(gemini.Content, ...),
    taskType=(str, None),
    title=(str, None),
    outputDimensionality=(int, None),
)
counted = camel_model("Counted", generate)

json.dump(
    {
        # Chat completions ignores the keys of a message that it does not know.
        "chat/completions": openai(
            completion_create_params.CompletionCreateParamsNonStreaming, nested_keys=False
        ),
        "embeddings": openai(embedding_create_params.EmbeddingCreateParams),
        "responses": openai(response_create_params.ResponseCreateParamsNonStreaming),
        "responses/compact": openai(response_compact_params.ResponseCompactParams),
        "responses/input_tokens": openai(input_token_count_params.InputTokenCountParams),
        "messages": anthropic(message_create_params.MessageCreateParamsNonStreaming),
        "messages/count_tokens": anthropic(message_count_tokens_params.MessageCountTokensParams),
        "generateContent": google(**generate),
        "countTokens": google(contents=list[gemini.Content], generate_content_request=counted),
        "embedContent": google(
            **{to_snake(k): v.annotation for k, v in embed.model_fields.items()}
        ),
        "batchEmbedContents": google(requests=list[embed]),  # type: ignore[valid-type]
    },
    sys.stdout,
)
