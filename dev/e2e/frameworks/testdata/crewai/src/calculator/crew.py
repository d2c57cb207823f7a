from crewai import Agent, Crew, Task
from crewai.project import CrewBase, agent, crew, task
from crewai.tools import tool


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


@CrewBase
class Calculator:
    @agent
    def clerk(self) -> Agent:
        return Agent(config=self.agents_config["clerk"], tools=[add, multiply])

    @task
    def work_out(self) -> Task:
        return Task(config=self.tasks_config["work_out"])

    @crew
    def crew(self) -> Crew:
        return Crew(agents=self.agents, tasks=self.tasks)
