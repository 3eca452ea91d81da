"""Measures tool calls, structured output and an agent with the default model. A rerun resumes.

python -m benchmarks.agents benchmarks/results/agents.jsonl
"""

import argparse
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware

from benchmarks.agent_cases import AGENT_ANSWER, AGENT_TASK, STRUCTURED_CASES, TOOL_CASES, TOOLS
from entro_graph import ChatEntro
from entro_graph.files.json_lines import JsonLinesFile


def call_tool(chat: ChatEntro, index: int, **settings: Any) -> dict[str, Any]:
    request, name, values = TOOL_CASES[index]
    reply = chat.bind_tools(TOOLS).invoke(request, seed=index, **settings)
    expected = [(tool.name, dict(zip(tool.args, values, strict=True))) for tool in TOOLS if tool.name == name]
    calls = [(call["name"], call["args"]) for call in reply.tool_calls]
    return {"passed": calls == expected, "output": calls or reply.text, **describe_reply(reply)}


def extract_structure(chat: ChatEntro, index: int) -> dict[str, Any]:
    schema, text = STRUCTURED_CASES[index]
    result = chat.with_structured_output(schema, include_raw=True, seed=index).invoke(text)
    return {
        "passed": isinstance(result["parsed"], schema),
        "output": result["raw"].text,
        **describe_reply(result["raw"]),
    }


def run_agent(chat: ChatEntro, _index: int) -> dict[str, Any]:
    agent = create_agent(chat, TOOLS, middleware=[ModelCallLimitMiddleware(run_limit=5)])
    messages = agent.invoke({"messages": AGENT_TASK})["messages"]
    replies = [message for message in messages if message.type == "ai" and message.usage_metadata]
    calls = [call["args"] for reply in replies for call in reply.tool_calls]
    return {
        "passed": len(calls) == 2 and AGENT_ANSWER in replies[-1].text,
        "output": [calls, replies[-1].text],
        "output_tokens": sum(reply.usage_metadata["output_tokens"] for reply in replies),
    }


def describe_reply(reply: Any) -> dict[str, Any]:
    return {"confidence": reply.response_metadata["confidence"], "output_tokens": reply.usage_metadata["output_tokens"]}


SECTIONS = {
    "agent": (run_agent, 1),
    "tool calls, one chain": (partial(call_tool, strategy="cot"), len(TOOL_CASES)),
    "tool calls, vote": (call_tool, len(TOOL_CASES)),
    "tool calls, high effort": (partial(call_tool, effort="high"), len(TOOL_CASES)),
    "tool calls, entroduction": (partial(call_tool, strategy="entroduction"), len(TOOL_CASES)),
    "structured output": (extract_structure, len(STRUCTURED_CASES)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results_file", type=Path)
    file = JsonLinesFile(parser.parse_args().results_file)
    finished = {(record["section"], record["index"]) for record in file.read_records()}
    tasks = [(name, index) for name, (_, count) in SECTIONS.items() for index in range(count)]
    chat = ChatEntro(settings={"seed": 0, "prompt_date": "2027-01-08"})

    def run_task(task: tuple[str, int]) -> None:
        file.append_record({"section": task[0], "index": task[1], **SECTIONS[task[0]][0](chat, task[1])})

    with ThreadPoolExecutor(12) as executor:
        list(executor.map(run_task, [task for task in tasks if task not in finished]))
    sections = defaultdict(list)
    for record in file.read_records():
        sections[record["section"]].append(record)
    for name, records in sections.items():
        passed_count, token_count = (sum(record[key] for record in records) for key in ("passed", "output_tokens"))
        print(f"{name}: {passed_count} of {len(records)}, {token_count / len(records):.0f} tokens each")


if __name__ == "__main__":
    main()
