import asyncio

from agents import Agent, Runner, function_tool


@function_tool
def add(a: int, b: int) -> str:
    """Add two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"sum={a + b}"


@function_tool
def multiply(a: int, b: int) -> str:
    """Multiply two numbers.

    Args:
        a: The first.
        b: The second.
    """
    return f"product={a * b}"


async def main():
    poet = Agent(name="Poet", instructions="Answer in verse.")
    agent = Agent(name="Calculator", tools=[add, multiply], handoffs=[poet])
    result = await Runner.run(agent, "What is 2 + 2?")
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main())
