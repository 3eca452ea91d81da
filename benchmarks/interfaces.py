"""Times one tree through each interface, in float32, where they all grow the same tree.

python -m benchmarks.interfaces
"""

import argparse
import asyncio
import statistics
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph

from benchmarks.hardware import describe_cpu
from entro_graph import (
    ChatEntro,
    LoadedModel,
    create_reasoning_graph,
    create_reasoning_node,
    create_reasoning_tool,
    load_model,
)

QUESTION = (
    "A ferry makes 6 trips a day with 85 passengers each. A fifth of them pay half of the $4 fare. How much is paid?"
)
SETTINGS = {"seed": 1, "max_chains": 4, "max_chain_tokens": 100}


class ParentState(TypedDict):
    question: str
    reasoning_trace: dict[str, Any]


def create_calls(model: LoadedModel) -> dict[str, Callable[[], Any]]:
    """Return a function per interface that gives an object with the key `reasoning_trace`."""
    values, graph = {"question": QUESTION}, create_reasoning_graph(model, settings=SETTINGS)
    stored = create_reasoning_graph(model, settings=SETTINGS, checkpointer=InMemorySaver())
    chat, tool = ChatEntro(model=model, settings=SETTINGS, include_trace=True), create_reasoning_tool(graph)
    subgraph, node = (
        StateGraph(ParentState).add_node("reason", action).set_entry_point("reason").compile()
        for action in (graph, create_reasoning_node(graph, trace_key="reasoning_trace"))
    )
    call = {"type": "tool_call", "name": "reason", "id": "1", "args": values}

    def pause_and_resume() -> Any:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}}
        stored.invoke(values, config, interrupt_after=["generate_step"])
        return stored.invoke(None, config)

    return {
        "invoke": lambda: graph.invoke(values),
        "stream": lambda: list(graph.stream(values))[-1]["vote"],
        "batch": lambda: graph.batch([values])[0],
        "async": lambda: asyncio.run(graph.ainvoke(values)),
        "subgraph": lambda: subgraph.invoke(values),
        "node": lambda: node.invoke(values),
        "tool": lambda: {"reasoning_trace": tool.invoke(call).artifact},
        "chat model": lambda: chat.invoke(QUESTION).response_metadata,
        "resume": pause_and_resume,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    model, pass_seconds = load_model(arguments.model, dtype="float32"), []
    run_pass = model.decoder._run_forward_pass

    def time_pass() -> None:
        start = time.perf_counter()
        run_pass()
        pass_seconds.append(time.perf_counter() - start)

    model.decoder._run_forward_pass = time_pass
    calls = create_calls(model)
    expected = [step["token_ids"] for step in calls["invoke"]()["reasoning_trace"]["steps"]]
    samples = {name: [] for name in calls}
    for _ in range(arguments.rounds):
        for name, call in calls.items():
            pass_seconds.clear()
            start = time.perf_counter()
            trace = call()["reasoning_trace"]
            seconds = time.perf_counter() - start
            samples[name].append((seconds, seconds - sum(pass_seconds), len(pass_seconds)))
            print(f"{name}: {seconds:.2f} s", file=sys.stderr)
            assert [step["token_ids"] for step in trace["steps"]] == expected, f"{name} grew another tree."
    medians = {name: [*map(statistics.median, zip(*rows, strict=True))] for name, rows in samples.items()}
    print(f"{describe_cpu()}; {sum(map(len, expected))} tokens in {len(expected)} steps")
    for name, (seconds, outside_seconds, pass_count) in medians.items():
        added = (outside_seconds - medians["invoke"][1]) / medians["invoke"][0]
        print(
            f"{name}: {seconds:.2f} s, {pass_count} passes, {outside_seconds * 1e3:.0f} ms outside them ({added:+.1%})"
        )


if __name__ == "__main__":
    main()
