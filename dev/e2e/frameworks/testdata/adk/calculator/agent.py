from google.adk import Agent


def add(a: int, b: int) -> str:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"sum={a + b}"


def multiply(a: int, b: int) -> str:
    """Multiply two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"product={a * b}"


root_agent = Agent(name="calculator", model="gemini-2.5-flash", tools=[add, multiply])
