import souk_adapter


def handler(input, ctx):
    if input.pop("provider", "") == "anthropic":
        souk_adapter.agent.model = "anthropic:claude-sonnet-4-5"
    return souk_adapter.handler(input, ctx)
