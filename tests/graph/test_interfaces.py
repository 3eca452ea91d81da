import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import MessagesState, StateGraph

from entro_graph import ReasoningSettings, create_reasoning_graph, load_model
from entro_graph.errors import InputError, SettingsError, StateError
from tests.helpers import (
    LONG_REPLY,
    QUESTION,
    assert_no_page_leak,
    create_scripted_graph,
    summarize_tree,
    wait_until,
)

THREAD = {"configurable": {"thread_id": "1"}}
SMALL_TREE = {"strategy": "entroduction", "seed": 2, "max_step_tokens": 6, "max_depth": 4, "max_total_tokens": 300}
ENDLESS = {"strategy": "self_consistency", "answer_type": "open", "temperature": 0.0, "max_step_tokens": 1500}


def test_graph_has_the_six_nodes():
    edges = {(edge.source, edge.target) for edge in create_scripted_graph([""]).get_graph().edges}
    actions = ["deepen", "expand", "stop"]
    assert edges == {
        ("__start__", "prepare_input"),
        ("prepare_input", "generate_step"),
        *(("generate_step", node) for node in [*actions, "vote"]),
        *((node, "generate_step") for node in actions),
        ("vote", "__end__"),
    }


def test_every_call_style_gives_the_same_tree(tiny_model):
    graph = create_reasoning_graph(tiny_model, settings=SMALL_TREE)
    other = {"question": "How many pears are left over in the end?"}

    async def call_async():
        streamed = [chunk async for chunk in graph.astream(QUESTION, stream_mode="values")]
        return [await graph.ainvoke(QUESTION), (await graph.abatch([other, QUESTION]))[1], streamed[-1]]

    expected = graph.invoke(QUESTION)
    assert expected.keys() == {"answer", "confidence", "status", "messages", "reasoning_trace"}
    results = [list(graph.stream(QUESTION))[-1]["vote"], graph.batch([other, QUESTION])[1], *asyncio.run(call_async())]
    assert all(summarize_tree(result) == summarize_tree(expected) for result in results)
    assert summarize_tree(graph.invoke(QUESTION, context={"seed": 3})) != summarize_tree(expected)
    assert_no_page_leak(tiny_model)


@pytest.mark.parametrize("style", ["batch", "abatch", "ainvoke", "threads"])
def test_concurrent_calls_share_forward_passes(tiny_model, monkeypatch, style):
    backend, batch_sizes = tiny_model.decoder.backend, []
    compute_logits = backend.compute_logits

    def record_batch(sequences):
        wait_until(lambda: batch_sizes or tiny_model.decoder._admission._waiting_count == 32)
        batch_sizes.append(len(sequences))
        return compute_logits(sequences)

    async def gather_calls():
        await asyncio.gather(*map(graph.ainvoke, inputs))

    monkeypatch.setattr(backend, "compute_logits", record_batch)
    graph = create_reasoning_graph(tiny_model, settings={"strategy": "cot", "max_total_tokens": 40})
    inputs = [{"question": f"How many is {index}?"} for index in range(32)]
    {
        "batch": lambda: graph.batch(inputs),
        "abatch": lambda: asyncio.run(graph.abatch(inputs)),
        "ainvoke": lambda: asyncio.run(gather_calls()),
        "threads": lambda: list(ThreadPoolExecutor(32).map(graph.invoke, inputs)),
    }[style]()
    assert max(batch_sizes) == 32


def test_as_tool_requires_only_the_question():
    tool = create_scripted_graph(["The answer is 7."]).as_tool()
    assert tool.get_input_jsonschema()["required"] == ["question"]
    assert tool.invoke(QUESTION)["answer"] == "7"
    assert tool.invoke(QUESTION | {"choices": ["7", "8"]})["reasoning_trace"]["settings"]["choices"] == ["7", "8"]


def test_recursion_limit_does_not_cut_a_tree_short():
    graph = create_scripted_graph([LONG_REPLY[:-16] * 2 + "The answer is 7."], settings={"strategy": "cot"})
    assert graph.invoke(QUESTION, {"recursion_limit": 5})["answer"] == "7"
    assert (RunnableLambda(lambda values: values) | graph).batch([QUESTION])[0]["answer"] == "7"


def test_resume_with_a_new_decoder_gives_the_same_tree(tiny_model, tiny_directory, tmp_path):
    expected = create_reasoning_graph(tiny_model, settings=SMALL_TREE).invoke(QUESTION)
    with SqliteSaver.from_conn_string(str(tmp_path / "checkpoints.db")) as saver:
        graph = create_reasoning_graph(load_model(tiny_directory, dtype="float32"), checkpointer=saver)
        graph.invoke(QUESTION, THREAD, context=SMALL_TREE, interrupt_after=["generate_step"])
        graph.invoke(None, THREAD, interrupt_after=["generate_step"])
        resumed = create_reasoning_graph(load_model(tiny_directory, dtype="float32"), checkpointer=saver)
        assert summarize_tree(resumed.invoke(None, THREAD)) == summarize_tree(expected)


def pause_graph():
    settings = {"min_chains": 1, "epsilon": 0}
    graph = create_scripted_graph([LONG_REPLY], settings=settings, graph_options={"checkpointer": InMemorySaver()})
    graph.invoke(QUESTION, THREAD, interrupt_before=["deepen", "expand", "stop"])
    return graph


def test_stored_action_overrides_the_plan():
    graph = pause_graph()
    graph.update_state(THREAD, {"steps": {"0:1": {"action": "expand"}}}, as_node="generate_step")
    steps = graph.invoke(None, THREAD)["reasoning_trace"]["steps"]
    assert (steps[0]["recommended_action"], steps[0]["action"]) == ("deepen", "expand")
    assert [step["id"] for step in steps if step["parent_id"] == "0:1"] == ["0:2", "0.2:2"]


@pytest.mark.parametrize(
    ("update", "message"), [({"0:1": {"action": "jump"}}, "jump"), ({"9:9": {"action": "stop"}}, "9:9")]
)
def test_invalid_override_is_an_error(update, message):
    with pytest.raises(StateError, match=message):
        pause_graph().update_state(THREAD, {"steps": update}, as_node="generate_step")


def test_context_overrides_only_its_own_fields_for_one_call():
    graph = create_scripted_graph([LONG_REPLY], settings={"temperature": 0.3, "max_chains": 5})
    for context, expected in [
        ({"max_chains": 2, "temperature": None}, 2),
        (ReasoningSettings(max_chains=3), 3),
        (None, 5),
    ]:
        settings = graph.invoke(QUESTION, context=context)["reasoning_trace"]["settings"]
        assert (settings["temperature"], settings["max_chains"]) == (0.3, expected)


def test_generated_seed_is_recorded_and_replays():
    graph = create_scripted_graph([LONG_REPLY], settings={"seed": None})
    result = graph.invoke(QUESTION)
    assert summarize_tree(graph.invoke(QUESTION, context=result["reasoning_trace"]["settings"])) == summarize_tree(
        result
    )


def test_limits_lower_defaults_and_reject_calls():
    graph = create_scripted_graph([LONG_REPLY], graph_options={"limits": {"max_chains": 3, "max_total_tokens": 900}})
    settings = graph.invoke(QUESTION)["reasoning_trace"]["settings"]
    assert (settings["min_chains"], settings["max_chains"], settings["max_total_tokens"]) == (3, 3, 900)
    for context in ({"max_chains": 4}, {"min_chains": 4}, {"max_total_tokens": 901}):
        with pytest.raises(SettingsError, match="operator's limit"):
            graph.invoke(QUESTION, context=context)


@pytest.mark.parametrize(
    ("values", "context", "message"),
    [
        ({"question": " \n"}, None, "question is empty"),
        ({"query": "Why?"}, None, "question is empty"),
        (QUESTION | {"answer_type": "text"}, None, "answer_type is a setting"),
        ("Why?", None, "must be a dict"),
        ({"question": 5}, None, "must be a string"),
        ({"messages": [("ai", "Hello")]}, None, "must end with a user message"),
        ({"question": "Why?", "choices": []}, None, "labels"),
        (QUESTION, {"epsilon": 2}, "epsilon=2"),
        (QUESTION, {"temperature": float("nan")}, "temperature"),
        (QUESTION, {"strategy": "best"}, "unknown strategy 'best'; use one of .*cot"),
        (QUESTION, {"max_chain": 2}, "unknown setting 'max_chain'"),
        (QUESTION, {"min_chains": 9, "max_chains": 2}, "exceeds max_chains"),
    ],
)
def test_bad_input_names_the_cause(values, context, message):
    with pytest.raises(InputError, match=message):
        create_scripted_graph([""]).invoke(values, context=context)


@pytest.mark.parametrize("style", ["invoke", "stream", "batch", "as_completed"])
def test_ctrl_c_stops_within_one_forward_pass(tiny_model, monkeypatch, style):
    backend, pass_count, was_released = tiny_model.decoder.backend, 0, threading.Event()
    compute_logits, release_run = backend.compute_logits, tiny_model.decoder.release_run

    def interrupt_third_pass(sequences):
        nonlocal pass_count
        pass_count += 1
        if pass_count == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            assert was_released.wait(10)
        return compute_logits(sequences)

    monkeypatch.setattr(backend, "compute_logits", interrupt_third_pass)
    monkeypatch.setattr(tiny_model.decoder, "release_run", lambda run_id: (release_run(run_id), was_released.set()))
    graph = create_reasoning_graph(tiny_model, settings=ENDLESS)
    calls = {
        "invoke": lambda: graph.invoke(QUESTION),
        "stream": lambda: list(graph.stream(QUESTION, stream_mode="custom")),
        "batch": lambda: graph.batch([QUESTION] * 2),
        "as_completed": lambda: list(graph.batch_as_completed([QUESTION] * 2)),
    }
    with pytest.raises(KeyboardInterrupt):
        calls[style]()
    assert_no_page_leak(tiny_model)
    assert pass_count <= 4


def test_cancelled_task_and_abandoned_stream_free_their_pages(tiny_model):
    graph = create_reasoning_graph(tiny_model, settings=ENDLESS)

    async def cancel_call():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(graph.ainvoke(QUESTION), 0.1)

    asyncio.run(cancel_call())
    assert_no_page_leak(tiny_model)
    chunks = graph.stream(QUESTION, context={"max_step_tokens": 5}, stream_mode="custom")
    assert next(chunks)["event"] == "step"
    chunks.close()
    assert_no_page_leak(tiny_model)


def test_small_model_answers_end_to_end(small_model):
    graph = create_reasoning_graph(small_model, settings={"seed": 1, "max_chains": 4, "max_total_tokens": 500})
    question = "What is the capital of France?"
    result = graph.invoke({"question": question})
    assert "Paris" in result["answer"]
    assert "<|im_" not in result["messages"][-1].content
    assert "Reason step by step" not in result["messages"][-1].content


def test_subgraph_ignores_the_parent_context_and_an_answered_question():
    class ParentState(MessagesState):
        question: str
        reasoning_trace: dict

    builder = StateGraph(ParentState).add_node("reason", create_scripted_graph([LONG_REPLY]))
    parent = builder.set_entry_point("reason").compile(InMemorySaver())
    first = parent.invoke(QUESTION, THREAD | {"recursion_limit": 5}, context={"temperature": 21.5})
    second = parent.invoke({"messages": [("user", "How many pears?")]}, THREAD)
    assert first["reasoning_trace"]["settings"]["temperature"] == 0.7
    assert (second["reasoning_trace"]["question"], len(second["messages"])) == ("How many pears?", 3)
