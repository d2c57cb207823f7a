from litellm import completion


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


numbers = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}
tools = [
    {"type": "function", "function": {"name": name, "parameters": numbers}}
    for name in ("add", "multiply")
]
messages = [
    {"role": "system", "content": "Be concise."},
    {"role": "user", "content": "What is 2 + 2?"},
]
response = completion(model="openai/gpt-4.1", messages=messages, tools=tools)
print(response.choices[0].message)
