from smolagents import CodeAgent, OpenAIModel, tool


@tool
def add(a: int, b: int) -> str:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"sum={a + b}"


@tool
def multiply(a: int, b: int) -> str:
    """Multiply two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"product={a * b}"


agent = CodeAgent(tools=[add, multiply], model=OpenAIModel(model_id="gpt-4.1"))
agent.run("What is 2 + 2?")
