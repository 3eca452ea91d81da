import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages

from entro_graph import ChatEntro, create_reasoning_graph, create_reasoning_node, create_reasoning_tool
from entro_graph.errors import InputError, SettingsError
from tests.helpers import LONG_REPLY, QUESTION, create_scripted_graph, summarize_tree

THREAD = {"configurable": {"thread_id": "1"}}
TOOL_CALL = {"type": "tool_call", "name": "reason", "id": "1", "args": QUESTION}


def compile_parent(state_type, nodes, checkpointer=None):
    builder = StateGraph(state_type)
    for name, node in nodes.items():
        builder.add_node(name, node).add_edge(START, name)
    return builder.compile(checkpointer)


@pytest.mark.parametrize("strategy", ["adaptive", "entroduction"])
def test_same_seed_gives_the_same_tree_through_every_interface(tiny_model, strategy):
    class State(TypedDict):
        question: str
        reasoning_trace: dict

    settings = {"strategy": strategy, "seed": 2, "max_chains": 6, "max_step_tokens": 6, "max_total_tokens": 420}
    graph = create_reasoning_graph(tiny_model, settings=settings)
    chat = ChatEntro(model=tiny_model, settings=settings, include_trace=True)
    paused = create_reasoning_graph(tiny_model, settings=settings, checkpointer=InMemorySaver())
    paused.invoke(QUESTION, THREAD, interrupt_after=["generate_step"])
    results = [
        graph.batch([{"question": "How many pears?"}, QUESTION])[1],
        asyncio.run(graph.ainvoke(QUESTION)),
        compile_parent(State, {"reason": graph}).invoke(QUESTION),
        compile_parent(State, {"reason": create_reasoning_node(graph, trace_key="reasoning_trace")}).invoke(QUESTION),
        {"reasoning_trace": create_reasoning_tool(graph).invoke(TOOL_CALL).artifact},
        chat.invoke(QUESTION["question"]).response_metadata,
        list(chat.stream(QUESTION["question"]))[-1].response_metadata,
        paused.invoke(None, THREAD),
    ]
    assert [summarize_tree(result) for result in results] == [summarize_tree(graph.invoke(QUESTION))] * len(results)


def test_tool_returns_a_short_result_and_reports_bad_input():
    graph = create_scripted_graph([LONG_REPLY], graph_options={"checkpointer": InMemorySaver()})
    tool = create_reasoning_tool(graph, settings={"strategy": "cot"})
    assert tool.invoke(TOOL_CALL).content == "Answer: 7\nConfidence: 0.50"
    assert tool.invoke(TOOL_CALL | {"args": {"question": " "}}).status == "error"
    with pytest.raises(SettingsError, match="max_chain"):
        create_reasoning_tool(graph, settings={"max_chain": 1})


@pytest.mark.parametrize("is_async", [False, True])
def test_parallel_nodes_do_not_collide_or_read_the_parent_context(is_async):
    @dataclass
    class State:
        ticket: str
        team: str | None = None
        urgency: str | None = None
        score: float = 0

    graph = create_scripted_graph(
        lambda prompt: [LONG_REPLY.replace("7", "Bug" if "Bug" in prompt else "High")], settings={"strategy": "cot"}
    )
    options = {"graph": graph, "input_key": "ticket"}
    nodes = {
        "route": create_reasoning_node(**options, output_key="team", settings={"choices": ["Bug", "Sales"]}),
        "rank": create_reasoning_node(
            **options, output_key="urgency", confidence_key="score", settings={"choices": ["Low", "High"]}
        ),
    }
    parent = compile_parent(State, nodes, InMemorySaver())
    arguments = {"input": State("It crashes"), "config": THREAD | {"recursion_limit": 3}, "context": {"choices": ["x"]}}
    result = asyncio.run(parent.ainvoke(**arguments)) if is_async else parent.invoke(**arguments)
    assert result == {"ticket": "It crashes", "team": "Bug", "urgency": "High", "score": 0.5}


def test_missing_key_is_named():
    with pytest.raises(InputError, match="'ticket'"):
        create_reasoning_node(create_scripted_graph([""]), input_key="ticket").invoke({})


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("reducer", [add_messages, operator.add, lambda old, new: [*old, *new], None])
def test_parent_history_is_neither_duplicated_nor_lost(reducer, is_async):
    state_type = TypedDict("State", {"messages": Annotated[list, reducer]})  # noqa: UP013
    parent = compile_parent(state_type, {"reason": create_scripted_graph(["The answer is 7."])})
    values = {"messages": [HumanMessage("How many?")]}
    result = asyncio.run(parent.ainvoke(values)) if is_async else parent.invoke(values)
    assert [message.text for message in result["messages"]] == ["How many?", "The answer is 7."]


@pytest.mark.parametrize("subgraphs", [False, True])
@pytest.mark.parametrize("is_wrapped", [False, True])
def test_parent_stream_shows_the_reply_once_and_each_step(is_wrapped, subgraphs):
    graph = create_scripted_graph([LONG_REPLY], settings={"min_chains": 1, "epsilon": 0})
    node = create_reasoning_node(graph, input_key="messages", output_key="messages") if is_wrapped else graph
    parent = compile_parent(MessagesState, {"reason": node})
    chunks = list(parent.stream({"messages": "How many?"}, stream_mode=["messages", "custom"], subgraphs=subgraphs))
    assert [chunk[0].text for *_, mode, chunk in chunks if mode == "messages"] == [LONG_REPLY]
    events = [chunk["event"] for *_, mode, chunk in chunks if mode == "custom"]
    assert events == (["step", "decision"] * 12 + ["step"]) * subgraphs
