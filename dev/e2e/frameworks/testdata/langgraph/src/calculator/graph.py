from dataclasses import dataclass

from langchain.chat_models import init_chat_model
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.runtime import Runtime


@dataclass
class Context:
    model: str = "openai:gpt-4.1"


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


async def think(state: MessagesState, runtime: Runtime[Context]):
    model = init_chat_model(runtime.context.model).bind_tools([add, multiply])
    return {"messages": [await model.ainvoke(state["messages"])]}


builder = StateGraph(MessagesState, context_schema=Context)
builder.add_node(think)
builder.add_node("tools", ToolNode([add, multiply]))
builder.add_edge(START, "think")
builder.add_conditional_edges("think", tools_condition)
builder.add_edge("tools", "think")
graph = builder.compile(name="Calculator")
