import random
import sys
from dataclasses import replace

import pytest
import torch

from entro_graph import load_model
from entro_graph.decoding import admission
from entro_graph.decoding.paged.page_pool import PAGE_SIZE
from entro_graph.decoding.protocol import SamplingParameters
from entro_graph.errors import DecoderError, OverloadedError
from tests.helpers import assert_no_page_leak, create_request, create_tiny_model, decode_steps, get_tokenizer

PAGE_BYTES = 2 * 2 * 2 * 8 * PAGE_SIZE * 4


def record_passes(model, monkeypatch):
    """Return a list that receives (prefill tokens, decode rows) for each forward pass."""
    runner, passes = model.decoder.backend.runner, []
    compute_logits = runner.compute_logits

    def record_pass(*segment_lists):
        passes.append(tuple(sum(len(segment.token_ids) for segment in segments) for segments in segment_lists))
        return compute_logits(*segment_lists)

    monkeypatch.setattr(runner, "compute_logits", record_pass)
    return passes


def test_prompt_is_prefilled_once_and_chains_advance_together(tiny_model, monkeypatch):
    passes = record_passes(tiny_model, monkeypatch)
    monkeypatch.setattr(tiny_model.decoder.backend, "draft_row_limit", 0)
    outputs = decode_steps(tiny_model, [create_request(range(5, 156), 3, seed=seed) for seed in range(16)])
    # Chains share a row for as long as their tokens are equal.
    row_counts = [len({tuple(output.token_ids[:length]) for output in outputs}) for length in range(3)]
    assert passes == [(96, 0), (54, 0), *((0, count) for count in row_counts)]
    assert row_counts[0] == 1 < row_counts[1]


def test_prefix_is_reused_across_calls_to_the_token(tiny_model, monkeypatch):
    decode_steps(tiny_model, [create_request(range(5, 305), 1)])
    passes = record_passes(tiny_model, monkeypatch)
    decode_steps(tiny_model, [create_request([*range(5, 295), 7, 8, 9], 1)])
    assert [prefill_count for prefill_count, _ in passes] == [2, 0]


def test_long_prefill_does_not_stall_another_sequence(tiny_model, monkeypatch):
    passes = record_passes(tiny_model, monkeypatch)
    decode_steps(tiny_model, [create_request(range(5, 400), 1), create_request([9], 4)])
    assert all(prefill_count == 96 and row_count >= 1 for prefill_count, row_count in passes[:4])


def test_prefetch_serves_the_next_step_without_a_pass(tiny_model, monkeypatch):
    short, long = (create_request([9, 10], count, seed=count, may_continue=True) for count in (4, 8))
    first, _ = tiny_model.decoder.submit_steps([short, long], run_id="run", deadline=None).result()
    passes = record_passes(tiny_model, monkeypatch)
    continuation = replace(short, token_ids=[9, 10, *first.token_ids])
    (second,) = tiny_model.decoder.submit_steps([continuation], run_id="run", deadline=None).result()
    assert (passes, first.decoded_token_count, second.decoded_token_count) == ([], 8, 0)
    assert second.token_ids == decode_steps(tiny_model, [continuation])[0].token_ids


def test_drafts_save_passes_and_keep_the_output(small_model, monkeypatch):
    prompt = small_model.tokenizer.encode("red green blue cyan pink " * 4 + "red")
    request = create_request(prompt, 20, sampling=SamplingParameters(0.3))
    passes = record_passes(small_model, monkeypatch)
    (drafted,) = decode_steps(small_model, [request])
    assert len(passes) < 15
    monkeypatch.setattr(small_model.decoder.backend, "draft_row_limit", 0)
    assert decode_steps(small_model, [request])[0].token_ids == drafted.token_ids


@pytest.mark.parametrize(("run_id", "is_drafted"), [("first", True), ("second", False)])
def test_chain_drafts_from_a_finished_chain_of_its_own_run(tiny_model, monkeypatch, run_id, is_drafted):
    request = create_request([9, 10], 24)
    (first,) = tiny_model.decoder.submit_steps([request], run_id="first", deadline=None).result()
    passes = record_passes(tiny_model, monkeypatch)
    (second,) = tiny_model.decoder.submit_steps([request], run_id=run_id, deadline=None).result()
    assert (second.token_ids, len(passes) < 12) == (first.token_ids, is_drafted)


@pytest.mark.parametrize("seed", range(4))
def test_random_forks_releases_and_preemptions_match_the_reference(seed):
    generator = random.Random(seed)
    pair = (create_tiny_model(), get_tokenizer())
    paged, reference = load_model(pair, kv_cache_bytes=8 * PAGE_BYTES), load_model(pair, backend="reference")
    prefixes = [[generator.randrange(5, 9) for _ in range(length)] for length in (1, 63, 64, 65, 129)]
    runs = {f"run{index}": [] for index in range(3)}
    for round_index in range(10):
        submissions = []
        for run_id, continuations in runs.items():
            forks = [(generator.choice(prefixes), generator.randrange(3)) for _ in range(2)]
            requests = [
                create_request(token_ids[:300], generator.randint(1, 14), chain_seed, may_continue=True)
                for token_ids, chain_seed in [*generator.sample(continuations, len(continuations) // 2), *forks]
            ]
            submissions.append((run_id, requests, paged.decoder.submit_steps(requests, run_id=run_id, deadline=None)))
        released_id = generator.choice(list(runs))
        paged.decoder.release_run(released_id)
        del runs[released_id]
        for run_id, requests, future in submissions:
            if run_id != released_id:
                runs[run_id] = []
                for request, actual, expected in zip(
                    requests, future.result(), decode_steps(reference, requests), strict=True
                ):
                    assert actual.token_ids == expected.token_ids
                    assert actual.token_logits == pytest.approx(expected.token_logits, abs=1e-3)
                    prefixes.append([*request.token_ids, *actual.token_ids])
                    runs[run_id].append((prefixes[-1], request.seed))
        runs[f"new{round_index}"] = []
    for run_id in runs:
        paged.decoder.release_run(run_id)
    assert_no_page_leak(paged)
    assert paged.decoder.backend.preemption_count > 0


def test_failed_pass_reaches_the_caller_and_leaves_the_decoder_usable(tiny_model, monkeypatch):
    request = create_request(range(5, 200))

    def raise_error(*_):
        raise torch.OutOfMemoryError("simulated")

    with monkeypatch.context() as patch:
        patch.setattr(tiny_model.decoder.backend.runner, "run_model", raise_error)
        with pytest.raises(torch.OutOfMemoryError):
            decode_steps(tiny_model, [request, request])
    assert_no_page_leak(tiny_model)
    expected = decode_steps(load_model((create_tiny_model(), get_tokenizer())), [request])
    assert decode_steps(tiny_model, [request])[0].token_ids == expected[0].token_ids


@pytest.mark.parametrize("option", ["stopping_criteria", "constraint"])
def test_failing_callback_affects_only_its_own_run(tiny_model, option):
    healthy = tiny_model.decoder.submit_steps([create_request([9], 30)], run_id="healthy", deadline=None)
    with pytest.raises(ZeroDivisionError):
        decode_steps(tiny_model, [create_request([9], 30, **{option: lambda *_: 1 / 0})])
    assert healthy.result()[0].token_ids
    assert_no_page_leak(tiny_model)


def test_oversized_requests_are_refused(tiny_model, monkeypatch):
    with pytest.raises(DecoderError, match="context length of 2048"):
        decode_steps(tiny_model, [create_request([9] * 2045, 8)])
    with pytest.raises(DecoderError, match="outside the vocabulary"):
        decode_steps(tiny_model, [create_request([9, 10**6])])
    monkeypatch.setattr(admission, "MAX_WAITING_REQUESTS", 2)
    with pytest.raises(OverloadedError, match="limit is 2"):
        decode_steps(tiny_model, [create_request([9])] * 3)


def test_short_prompt_does_not_wait_for_a_long_prefill(tiny_model, monkeypatch):
    passes = record_passes(tiny_model, monkeypatch)
    decode_steps(tiny_model, [create_request([7] * 1000, 1), create_request(range(8, 40), 1)])
    assert passes[:2] == [(96, 0), (96, 1)]


def test_worker_survives_a_base_exception_and_close_fails_running_requests(tiny_model):
    with pytest.raises(SystemExit):
        decode_steps(tiny_model, [create_request([9], stopping_criteria=lambda *_: sys.exit())])
    request = create_request([9], 2000, constraint=lambda _: [30])
    future = tiny_model.decoder.submit_steps([request], run_id="running", deadline=None)
    tiny_model.close()
    with pytest.raises(DecoderError, match="closed"):
        future.result()
