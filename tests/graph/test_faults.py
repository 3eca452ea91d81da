import asyncio
import os
import random
import signal
import subprocess
import sys
from contextlib import contextmanager
from uuid import uuid4

import pytest
import torch
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver

from entro_graph import create_reasoning_graph, load_model
from entro_graph.decoding.paged.page_pool import PAGE_SIZE
from entro_graph.graph.inputs import PromptTooLongError
from tests.helpers import (
    QUESTION,
    assert_no_page_leak,
    create_scripted_graph,
    create_tiny_model,
    get_process_context,
    get_tokenizer,
    summarize_tree,
    wait_until,
)

SETTINGS = {"strategy": "entroduction", "seed": 2, "max_chains": 6, "max_step_tokens": 6, "max_total_tokens": 900}
PAGE_BYTES = 2 * 2 * 2 * 8 * PAGE_SIZE * 4


@contextmanager
def open_saver(location):
    if location.startswith("postgres"):
        from langgraph.checkpoint.postgres import PostgresSaver as saver_type
    else:
        saver_type = SqliteSaver
    with saver_type.from_conn_string(location) as saver:
        saver.setup()
        yield saver


def run_until_killed(directory, location, config, kill_at_pass):
    model, pass_count = load_model(directory, dtype="float32"), 0
    compute_logits = model.decoder.backend.compute_logits

    def count_pass(sequences):
        nonlocal pass_count
        if (pass_count := pass_count + 1) == kill_at_pass:
            os.kill(os.getpid(), signal.SIGKILL)
        return compute_logits(sequences)

    model.decoder.backend.compute_logits = count_pass
    with open_saver(location) as saver:
        graph = create_reasoning_graph(model, checkpointer=saver)
        is_new = not graph.get_state(config).values
        graph.invoke(QUESTION if is_new else None, config, context=SETTINGS if is_new else None, durability="sync")


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_killed_run_resumes_in_a_new_process_with_the_same_tree(tiny_directory, tmp_path, request, database):
    location = request.getfixturevalue("postgres_url") if database == "postgres" else str(tmp_path / "state.db")
    config, exit_codes = {"configurable": {"thread_id": uuid4().hex}}, []
    for kill_at_pass in (12, 14, None):
        process = get_process_context().Process(
            target=run_until_killed, args=(tiny_directory, location, config, kill_at_pass)
        )
        process.start()
        process.join()
        exit_codes.append(process.exitcode)
    assert exit_codes == [-signal.SIGKILL, -signal.SIGKILL, 0]
    model = load_model(tiny_directory, dtype="float32")
    with open_saver(location) as saver:
        resumed = create_reasoning_graph(model, checkpointer=saver).get_state(config).values
    assert summarize_tree(resumed) == summarize_tree(create_reasoning_graph(model, settings=SETTINGS).invoke(QUESTION))


def test_checkpoints_grow_linearly_with_the_tree(tmp_path):
    def measure_bytes(depth):
        path, replies = tmp_path / f"{depth}.db", ["One more step here.\n" * depth + "The answer is 7."]
        settings = {"strategy": "self_consistency", "max_chains": 4, "max_depth": 999, "max_total_tokens": 10**5}
        with SqliteSaver.from_conn_string(str(path)) as saver:
            graph = create_scripted_graph(replies, settings=settings, graph_options={"checkpointer": saver})
            graph.invoke(QUESTION, {"configurable": {"thread_id": "1"}})
            query = "SELECT (SELECT SUM(LENGTH(checkpoint)) FROM checkpoints) + (SELECT SUM(LENGTH(value)) FROM writes)"
            return saver.conn.execute(query).fetchone()[0]

    assert measure_bytes(100) < 11 * measure_bytes(10)


async def test_two_hundred_calls_in_a_small_cache_survive_cancellations():
    model = load_model((create_tiny_model(), get_tokenizer()), kv_cache_bytes=40 * PAGE_BYTES)
    settings = {"seed": 0, "min_chains": 2, "max_chains": 3, "max_step_tokens": 5, "max_total_tokens": 150}
    graph = create_reasoning_graph(model, settings=SETTINGS | settings)
    inputs = [{"question": f"{index} apples: how many are left?"} for index in range(200)]
    tasks, generator = [asyncio.create_task(graph.ainvoke(values)) for values in inputs], random.Random(0)
    await asyncio.to_thread(wait_until, lambda: model.decoder.backend.preemption_count, timeout=60)
    for index in generator.sample(range(100, 200), 40):
        await asyncio.sleep(generator.uniform(0, 0.02))
        tasks[index].cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [type(result) for result in results if not isinstance(result, dict)] == [asyncio.CancelledError] * 40
    assert_no_page_leak(model)
    for values, result in zip(inputs, results, strict=True):
        if isinstance(result, dict):
            assert summarize_tree(result) == summarize_tree(await graph.ainvoke(values))


def test_failed_pass_reaches_every_concurrent_caller(tiny_model, monkeypatch):
    graph = create_reasoning_graph(tiny_model, settings=SETTINGS)
    expected = summarize_tree(graph.invoke(QUESTION))

    def raise_error(*_):
        raise torch.OutOfMemoryError("simulated")

    with monkeypatch.context() as patch:
        patch.setattr(tiny_model.decoder.backend.runner, "run_model", raise_error)
        results = graph.batch([{"question": f"How many is {index}?"} for index in range(8)], return_exceptions=True)
    assert {type(result) for result in results} == {torch.OutOfMemoryError}
    assert_no_page_leak(tiny_model)
    assert summarize_tree(graph.invoke(QUESTION)) == expected


def test_message_that_cannot_fit_does_not_stay_in_the_thread():
    graph = create_scripted_graph(["The answer is 7."], graph_options={"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "1"}}
    with pytest.raises(PromptTooLongError):  # the message alone fits, but not with the instructions
        graph.invoke({"messages": "How many?" + " word" * 8170}, config)
    assert graph.invoke({"messages": "How many?"}, config)["answer"] == "7"


def test_process_exits_while_decoders_are_busy(tiny_directory, vllm):
    program = """
import sys
from entro_graph import load_model
from entro_graph.decoding.protocol import StepRequest
models = [load_model(sys.argv[1]), load_model(sys.argv[1], base_url=sys.argv[2])]
for model in models:
    options = {"max_new_tokens": 2000, "constraint": lambda _: [30]}
    requests = [StepRequest(token_ids=[9 + index % 400], **options) for index in range(2000)]
    model.decoder.submit_steps(requests[: 2000 if model.backend == "paged" else 2], run_id="busy", deadline=None)
print("submitted", flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", program, tiny_directory, vllm.url], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"submitted\n"
        assert process.wait(timeout=30) == 0  # the decoding would take many minutes
