import gc
import json
import logging
import pickle
import threading
import traceback

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from entro_graph import create_reasoning_graph, load_model
from entro_graph.decoding.protocol import SamplingParameters
from entro_graph.errors import DecoderError, ModelLoadError, OverloadedError, SettingsError
from tests.helpers import (
    QUESTION,
    SMALL_MODEL,
    compute_max_logit_error,
    create_request,
    create_tiny_model,
    decode_steps,
    summarize_tree,
    wait_until,
)

SETTINGS = {
    "strategy": "entroduction",
    "seed": 2,
    "min_chains": 2,
    "max_chains": 4,
    "max_step_tokens": 6,
    "max_total_tokens": 260,
}
KEY = "sk-never-shown"


def test_tree_holds_the_raw_logits_of_its_tokens(vllm):
    graph = create_reasoning_graph(vllm.load_model(), settings=SETTINGS | {"include_token_data": True})
    trace = graph.invoke(QUESTION)["reasoning_trace"]
    assert {step["type"] for step in trace["steps"]} == {"reasoning", "forced_answer"}
    assert compute_max_logit_error(create_tiny_model(), trace) < 1e-3
    assert graph.preparer.model.decoder._runs == {}


@pytest.mark.parametrize("logit_offset", [0, -100])
@pytest.mark.parametrize("mode", ["raw_logits", "raw_logprobs", "processed_logits", "processed_logprobs"])
def test_only_raw_logits_run_entroduction(vllm, mode, logit_offset):
    vllm.logprobs_mode, vllm.logit_offset = mode, logit_offset
    graph = create_reasoning_graph(vllm.load_model(), settings=SETTINGS)
    assert graph.preparer.model.has_raw_logits == (mode == "raw_logits")
    if mode != "raw_logits":
        with pytest.raises(SettingsError, match="--logprobs-mode raw_logits"):
            graph.invoke(QUESTION)
        steps = graph.invoke(QUESTION, context={"strategy": "cot", "max_total_tokens": 50})["reasoning_trace"]["steps"]
        assert {step["entropy"] for step in steps} == {None}


def test_tokens_after_a_step_serve_the_next_step(vllm):
    model, request = vllm.load_model(), create_request([9, 10], 4, may_continue=True)
    (first,) = model.decoder.submit_steps([request], run_id="run", deadline=None).result()
    vllm.requests.clear()
    continuation = create_request([9, 10, *first.token_ids], 4)
    (second,) = model.decoder.submit_steps([continuation], run_id="run", deadline=None).result()
    assert (vllm.requests, len(second.token_ids), second.decoded_token_count) == ([], 4, 0)


def test_request_sends_token_ids_and_every_sampling_parameter(vllm):
    decode_steps(vllm.load_model(), [create_request([9, 10], sampling=SamplingParameters(0.3, 0.8, 7))])
    headers, body = vllm.requests[-1]
    expected = {"prompt": [9, 10], "temperature": 0.3, "top_p": 0.8, "top_k": 7, "min_p": 0, "repetition_penalty": 1}
    assert expected.items() <= body.items()
    assert "X-data-parallel-rank" not in headers


def test_each_tree_stays_on_one_rank(vllm):
    vllm.rank_count = 3
    graph, ranks = create_reasoning_graph(vllm.load_model(), settings=SETTINGS | {"max_total_tokens": 45}), set()
    for _ in range(14):
        vllm.requests.clear()
        graph.invoke(QUESTION)
        (rank,) = {headers["X-data-parallel-rank"] for headers, _ in vllm.requests}
        ranks.add(rank)
    assert len(ranks) > 1
    assert ranks <= {"0", "1", "2"}


@pytest.mark.parametrize("faults", [[429, 429], [500, 502, 503], ["timeout"], ["drop"]], ids=str)
def test_transient_faults_leave_the_tree_unchanged(vllm, faults):
    graph = create_reasoning_graph(vllm.load_model(request_timeout=2), settings=SETTINGS | {"max_total_tokens": 90})
    expected = summarize_tree(graph.invoke(QUESTION))
    vllm.faults = list(faults)
    assert summarize_tree(graph.invoke(QUESTION)) == expected
    assert vllm.faults == []


@pytest.mark.parametrize(("status", "error_type"), [(429, OverloadedError), (500, DecoderError)])
def test_lasting_fault_is_an_error_and_the_decoder_recovers(vllm, status, error_type):
    model = vllm.load_model(max_retries=1)
    vllm.faults = [status] * 2
    with pytest.raises(error_type, match=str(status)):
        decode_steps(model, [create_request([9])])
    assert decode_steps(model, [create_request([9])])[0].token_ids


def test_api_key_appears_in_no_trace_checkpoint_log_or_error(vllm, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("ENTRO_GRAPH_API_KEY", KEY)
    vllm.api_key, saver, config = KEY, InMemorySaver(), {"configurable": {"thread_id": "1"}}
    model = vllm.load_model(max_retries=0)
    graph = create_reasoning_graph(model, settings=SETTINGS | {"max_total_tokens": 45}, checkpointer=saver)
    texts = [repr(graph.invoke(QUESTION, config)), repr(model)]
    vllm.api_key = "another"
    for call in (lambda: graph.invoke(QUESTION, config), vllm.load_model):
        with pytest.raises((DecoderError, ModelLoadError), match="401") as error_info:
            call()
        texts += traceback.format_exception(error_info.value)
    stored = pickle.dumps([list(saver.list(None)), dict(saver.writes)])
    assert KEY not in "".join([*texts, caplog.text, repr(stored)])


def test_server_that_ignores_logit_bias_is_an_error(vllm, monkeypatch):
    model, complete = vllm.load_model(), vllm.complete
    monkeypatch.setattr(vllm, "complete", lambda body: complete(body | {"logit_bias": {}}))
    with pytest.raises(DecoderError, match="logit_bias"):
        decode_steps(model, [create_request([9], forced_token_ids=model.tokenizer.encode("The answer"))])


def test_dropped_model_stops_its_thread(vllm):
    threads = set(threading.enumerate())
    model = vllm.load_model()
    (thread,) = (thread for thread in set(threading.enumerate()) - threads if thread.name == "entro-graph-client")
    del model
    gc.collect()
    wait_until(lambda: not thread.is_alive())


def test_openai_credentials_are_not_sent(vllm, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    vllm.load_model()
    assert KEY not in str(vllm.requests[-1][0])


def test_bad_server_options_name_the_cause(vllm, tiny_directory, monkeypatch):
    with pytest.raises(ModelLoadError, match="404"):
        load_model(tiny_directory, base_url=vllm.url.removesuffix("/v1"))
    with pytest.raises(ModelLoadError, match="credentials as api_key"):
        load_model(tiny_directory, base_url=vllm.url.replace("//", "//user:secret@"))
    with pytest.raises(ModelLoadError, match="leaves device"):
        vllm.load_model(dtype="float32")
    complete = vllm.complete
    monkeypatch.setattr(vllm, "complete", lambda body: complete(body) | {"text": "from another vocabulary"})
    with pytest.raises(ModelLoadError, match="tokenizer is not that of"):
        vllm.load_model()


def test_llama_cpp_writes_what_the_local_model_writes(llama_url, small_model):
    model = load_model(SMALL_MODEL, base_url=llama_url)
    # Each of these characters takes several tokens, of which llama.cpp lists only the last.
    request = create_request(model.tokenizer.encode("こんにちは株式会社 " * 4), 12, sampling=SamplingParameters())
    assert decode_steps(model, [request])[0].token_ids == decode_steps(small_model, [request])[0].token_ids
    schema = {"type": "object", "properties": {"city": {"enum": ["Rome", "Paris"]}}, "required": ["city"]}
    settings = {"strategy": "cot", "answer_schema": schema, "max_chain_tokens": 80}
    question = {"question": "What is the capital of France?"}
    actual, expected = (
        create_reasoning_graph(item, settings=settings).invoke(question) for item in (model, small_model)
    )
    assert summarize_tree(actual) == summarize_tree(expected)
    assert json.loads(actual["answer"])["city"] in ("Rome", "Paris")
    with pytest.raises(SettingsError, match="raw_logits"):
        create_reasoning_graph(model).invoke(question, context={"strategy": "entroduction"})
