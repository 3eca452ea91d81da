"""What every decoder must do."""

import time
from concurrent.futures import CancelledError

import pytest
import torch

from entro_graph import load_model
from entro_graph.decoding.protocol import SamplingParameters
from entro_graph.decoding.server import steps
from entro_graph.errors import DecoderError
from tests.helpers import SMALL_MODEL, create_request, create_tiny_model, decode_steps, get_tokenizer

PROMPT = [30, 40, 50, 60]


@pytest.fixture(params=["auto", "reference", "vllm", "llama.cpp"])
def model(request):
    if request.param == "vllm":
        model = request.getfixturevalue("vllm").load_model()
    elif request.param == "llama.cpp":
        model = load_model(SMALL_MODEL, base_url=request.getfixturevalue("llama_url"))
    else:
        model = load_model((create_tiny_model(), get_tokenizer()), backend=request.param)
    yield model
    model.close()


@pytest.fixture
def seed_each_token(monkeypatch):
    """A server takes one seed per request, so its tokens depend on where each request starts."""
    monkeypatch.setattr(steps, "CHUNK_TOKENS", 1)


@pytest.mark.usefixtures("seed_each_token")
def test_seed_and_position_decide_each_token(model):
    whole, other = decode_steps(model, [create_request(PROMPT, 10, seed=1), create_request(PROMPT, 10, seed=2)])
    (rest,) = decode_steps(model, [create_request(PROMPT + whole.token_ids[:4], 6, seed=1)])
    assert rest.token_ids == whole.token_ids[4:]
    assert other.token_ids != whole.token_ids
    assert (whole.finish_reason, len(whole.token_logprobs)) == ("length", 10)


def test_global_random_state_is_untouched(model):
    state = torch.get_rng_state()
    decode_steps(model, [create_request(PROMPT)])
    assert torch.equal(state, torch.get_rng_state())


def test_sequence_in_a_mixed_batch_equals_the_sequence_alone(model):
    requests = [create_request(range(5, length), seed=length) for length in (6, 30, 400, 70)]
    for request, batched in zip(requests, decode_steps(model, requests), strict=True):
        assert batched.token_ids == decode_steps(model, [request])[0].token_ids


def test_scores_ignore_temperature_and_filters(model):
    greedy, filtered = decode_steps(
        model, [create_request(PROMPT, sampling=SamplingParameters(*values)) for values in ((0,), (3.0, 0.5, 1))]
    )
    assert filtered.token_ids == greedy.token_ids
    assert filtered.token_logprobs == pytest.approx(greedy.token_logprobs, abs=1e-4)
    assert all(-20 < logprob < 0 for logprob in filtered.token_logprobs)


@pytest.mark.usefixtures("seed_each_token")
def test_forced_tokens_are_scored_like_sampled_ones(model):
    (sampled,) = decode_steps(model, [create_request(PROMPT)])
    (forced,) = decode_steps(model, [create_request(PROMPT, forced_token_ids=sampled.token_ids[:3])])
    assert (forced.token_ids, forced.text) == (sampled.token_ids, sampled.text)
    assert forced.token_logprobs == pytest.approx(sampled.token_logprobs, abs=1e-4)


def test_constraint_and_stopping_criteria_end_a_step(model):
    letter_ids = model.tokenizer.encode("x")
    constrained, stopped = decode_steps(
        model,
        [
            create_request(PROMPT, constraint=lambda sampled_ids: letter_ids if len(sampled_ids) < 2 else []),
            create_request(PROMPT, constraint=lambda _: letter_ids, stopping_criteria=lambda text, _: text == "xxx"),
        ],
    )
    assert (constrained.text, constrained.finish_reason) == ("xx", "stop")
    assert (stopped.token_ids, stopped.finish_reason) == (letter_ids * 3, "stop")


def test_eos_ends_a_step_and_has_no_text(model):
    eos_ids = [min(model.tokenizer.eos_token_ids)]
    (output,) = decode_steps(model, [create_request(PROMPT, constraint=lambda _: eos_ids)])
    assert (output.token_ids, output.text, output.finish_reason) == (eos_ids, "", "eos")


def test_deadline_cuts_only_the_steps_that_allow_it(model):
    requests = [create_request(PROMPT, 1000), create_request(PROMPT, ignores_deadline=True)]
    outputs = model.decoder.submit_steps(requests, run_id="late", deadline=time.monotonic()).result()
    assert [output.finish_reason for output in outputs] == ["deadline", "length"]


def test_release_cancels_running_and_late_submissions(model):
    request = create_request(PROMPT, 1500, constraint=lambda _: [30])
    futures = [model.decoder.submit_steps([request], run_id="released", deadline=None)]
    model.decoder.release_run("released")
    futures.append(model.decoder.submit_steps([request], run_id="released", deadline=None))
    for future in futures:
        with pytest.raises(CancelledError):
            future.result(10)


def test_closed_decoder_refuses_requests(model):
    model.close()
    with pytest.raises(DecoderError, match="closed"):
        decode_steps(model, [create_request(PROMPT)])
