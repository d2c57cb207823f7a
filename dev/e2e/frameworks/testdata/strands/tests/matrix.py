import souk_adapter
from strands.models.anthropic import AnthropicModel


def handler(input, ctx):
    if input.pop("provider", "") == "anthropic":
        souk_adapter.agent.model = AnthropicModel(model_id="claude-sonnet-4-5", max_tokens=1024)
    return souk_adapter.handler(input, ctx)
