"""Agents written as each SDK's guide writes them. real_clients.py runs one as `sdk_agents.py NAME QUESTION`.

They find the server in the environment, and print the model's last words.
"""

import asyncio
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path


def read_word(file: str) -> str:
    """Reads a word from a file.

    Args:
        file: The name of the file.
    """
    return Path(file).read_text()


def openai_agents(question: str, stream: bool = False, stored: bool = False) -> str:
    from agents import Agent, Runner, function_tool

    agent = Agent(name="reader", instructions="Use the tool.", tools=[function_tool(read_word)])
    if not stream:
        return str(Runner.run_sync(agent, question, auto_previous_response_id=stored).final_output)

    async def run() -> str:
        result = Runner.run_streamed(agent, question)
        async for _ in result.stream_events():
            pass
        return str(result.final_output)

    return asyncio.run(run())


def tool_runner(question: str, stream: bool = False) -> str:
    from anthropic import Anthropic, beta_tool

    runner = Anthropic().beta.messages.tool_runner(
        model="local",
        max_tokens=1024,
        tools=[beta_tool(read_word)],
        messages=[{"role": "user", "content": question}],
        stream=stream,
    )
    return str(runner.until_done().content[-1].text)


def pydantic_ai(question: str, provider: str) -> str:
    from pydantic_ai import Agent

    return str(Agent(f"{provider}:local", tools=[read_word]).run_sync(question).output)


AGENTS: dict[str, Callable[[str], str]] = {
    "openai-agents": openai_agents,
    "openai-agents-streamed": partial(openai_agents, stream=True),
    "openai-agents-stored": partial(openai_agents, stored=True),
    "tool-runner": tool_runner,
    "tool-runner-streamed": partial(tool_runner, stream=True),
    "pydantic-ai-chat": partial(pydantic_ai, provider="openai-chat"),
    "pydantic-ai-responses": partial(pydantic_ai, provider="openai-responses"),
    "pydantic-ai-messages": partial(pydantic_ai, provider="anthropic"),
}

if __name__ == "__main__":
    print(AGENTS[sys.argv[1]](sys.argv[2]))
