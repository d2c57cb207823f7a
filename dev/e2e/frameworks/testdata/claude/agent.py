import anyio
from claude_agent_sdk import ClaudeAgentOptions, create_sdk_mcp_server, query, tool


@tool("add", "Add two numbers.", {"a": int, "b": int})
async def add(args):
    return {"content": [{"type": "text", "text": f"sum={args['a'] + args['b']}"}]}


@tool("multiply", "Multiply two numbers.", {"a": int, "b": int})
async def multiply(args):
    return {"content": [{"type": "text", "text": f"product={args['a'] * args['b']}"}]}


async def main():
    server = create_sdk_mcp_server(name="calculator", tools=[add, multiply])
    # This is the mode that it refuses to root.
    options = ClaudeAgentOptions(mcp_servers={"sums": server}, permission_mode="bypassPermissions")
    async for message in query(prompt="What is 2 + 2?", options=options):
        print(message)


anyio.run(main)
