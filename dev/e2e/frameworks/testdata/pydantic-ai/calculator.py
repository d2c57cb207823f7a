from pydantic_ai import Agent

agent = Agent("openai:gpt-4.1", instructions="Be concise.")


@agent.tool_plain
def add(a: int, b: int) -> str:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"sum={a + b}"


@agent.tool_plain
def multiply(a: int, b: int) -> str:
    """Multiply two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"product={a * b}"


result = agent.run_sync("What is 2 + 2?")
print(result.output)
