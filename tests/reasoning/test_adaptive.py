import math
import random
from collections import Counter
from dataclasses import replace

import pytest

from entro_graph import create_reasoning_graph
from entro_graph.errors import SettingsError
from entro_graph.testing import ScriptedDecoder
from tests.helpers import QUESTION, create_scripted_graph

SAFE_LEADS = {"low": (2, 2), "medium": (2, 3), "high": (4, 4)}


WEIGHT = round(0.9 + 0.1 * math.exp(-0.5), 3)  # at the scripted log-probability


class UnsureDecoder(ScriptedDecoder):
    def _replay_step(self, *arguments):
        output = super()._replay_step(*arguments)
        return replace(output, token_logprobs=[-0.8] * len(output.token_ids))


def run_adaptive(values, lengths=None, **settings):
    """Chain `index` writes `lengths[index]` steps, and answers `values[index]`."""
    replies = [
        f"This is chain {index}.\n" * length + f"The answer is {value}."
        for index, (value, length) in enumerate(zip(values, lengths or [1] * len(values), strict=True))
    ]
    return create_scripted_graph(replies, settings={"strategy": "adaptive"} | settings).invoke(QUESTION)


def count_answers(trace):
    return Counter(chain["answer"] for chain in trace["chains"] if chain["answer"])


def count_sequential_chains(values, effort):
    """Draw one chain at a time until the lead is safe or cannot be overturned, or no answer has a third."""
    for count in range(1, len(values)):
        first, second = [*sorted(Counter(values[:count]).values(), reverse=True), 0][:2]
        if first - second >= SAFE_LEADS[effort][second > 0] or first - second > len(values) - count:
            return count
        if count >= sum(SAFE_LEADS[effort]) and first < count / 3:
            return count
    return len(values)


@pytest.mark.parametrize(
    ("values", "settings", "votes", "finish_reason"),
    [
        ([7], {}, {"7": 2}, "consensus"),
        ([7], {"effort": "high"}, {"7": 4}, "consensus"),
        ([8, 7, 7, 7, 7], {"effort": "low"}, {"7": 3, "8": 1}, "consensus"),
        ([8, 7, 7, 7, 7], {}, {"7": 4, "8": 1}, "consensus"),
        ([7], {"effort": "high", "max_chains": 5}, {"7": 3}, "consensus"),
        ([7, 8], {"max_chains": 6}, {"7": 3, "8": 3}, "completed"),
        ([7], {"max_chains": 1}, {"7": 1}, "completed"),
        ([7], {"temperature": 0, "min_confidence": 0.8}, {"7": 1}, "completed"),
        (range(16), {}, dict.fromkeys("01234", 1), "completed"),
        ([7, 8], {}, {"7": 8, "8": 8}, "completed"),
    ],
)
def test_vote_ends_at_the_lead_of_its_effort(values, settings, votes, finish_reason):
    trace = run_adaptive(values, **settings)["reasoning_trace"]
    assert (count_answers(trace), trace["finish_reason"]) == (votes, finish_reason)


@pytest.mark.parametrize("effort", SAFE_LEADS)
def test_chain_lengths_change_neither_the_chains_that_run_nor_the_vote(effort):
    generator = random.Random(effort)
    for _ in range(25):
        values = generator.choices(range(7), [6, 3, 1, 1, 1, 1, 1], k=generator.randint(1, 12))
        lengths = [generator.randint(1, 6) for _ in values]
        trace = run_adaptive(values, lengths, effort=effort, max_chains=len(values))["reasoning_trace"]
        assert count_answers(trace) == Counter(map(str, values[: count_sequential_chains(values, effort)]))


def test_chain_starts_as_soon_as_a_disagreement_needs_it():
    replies = ["The answer is 7.", "The answer is 8.", "One more step here.\n" * 9 + "The answer is 7."]
    graph = create_scripted_graph([*replies, *replies[:1] * 2], settings={"strategy": "adaptive"})
    events = [event["id"] for event in graph.stream(QUESTION, stream_mode="custom")]
    assert events[:5] == ["0:1", "1:1", "2:1", "3:1", "4:1"]


def test_spent_budget_is_not_reported_as_consensus():
    trace = run_adaptive([7, 8], max_total_tokens=250)["reasoning_trace"]
    assert (len(trace["chains"]) < 16, trace["finish_reason"]) == (True, "max_total_tokens")


def test_open_reply_takes_only_the_initial_chains():
    trace = run_adaptive([7, 8], answer_type="open")["reasoning_trace"]
    assert (len(trace["chains"]), trace["finish_reason"]) == (2, "completed")


@pytest.mark.parametrize(
    ("values", "votes"),
    [
        (["Varga", "Ilse Varga"], {"ilse varga": 2}),
        (["the Harbour", "harbour"], {"harbour": 2}),
    ],
)
def test_answers_that_vote_together_are_no_disagreement(values, votes):
    assert count_answers(run_adaptive(values, answer_type="text")["reasoning_trace"]) == votes


def test_default_strategy_asks_one_more_chain_and_trusts_each_less_when_the_model_is_unsure():
    sure, unsure = (
        create_reasoning_graph(decoder_type(["The answer is 7."]).as_model()).invoke(QUESTION)
        for decoder_type in (ScriptedDecoder, UnsureDecoder)
    )
    assert sure["confidence"] == pytest.approx(2 * WEIGHT / 3)
    assert unsure["confidence"] == pytest.approx(3 * round(0.8 + 0.1 * math.exp(-0.8), 3) / 4)
    assert 0.6 < unsure["confidence"] < sure["confidence"]


def test_weight_leaves_a_tie_with_unknown_unanswered():
    replies = ["The answer is 7.", "The answer is unknown."]
    options = {"settings": {"strategy": "adaptive", "max_chains": 2}, "get_logit": lambda token: 9 * (token == "7")}
    assert create_scripted_graph(replies, **options).invoke(QUESTION)["status"] == "no_answer"


@pytest.mark.parametrize(
    ("lengths", "settings", "pruned_indices"),
    [
        ([1, 1, 60, 1, 1, 1], {}, [2]),
        ([1, 1, 30, 1, 1, 1], {}, []),  # under 256 tokens
        ([1, 35, 60, 1, 1, 1], {}, []),  # under twice a finished chain
        ([1, 60, 1, 1, 1, 1], {}, []),  # one short chain says little about the usual length
        ([1, 1, 60, 60, 60, 1], {}, []),  # long chains are the majority
        ([1, 1, 60, 1, 1, 1], {"max_chains": 3}, []),  # no replacement is left
        ([1, 1, 60, 1, 1, 1], {"chat_template_kwargs": {"enable_thinking": True}}, []),
    ],
)
def test_only_a_length_outlier_is_pruned_and_replaced(lengths, settings, pruned_indices):
    trace = run_adaptive([8, 7, 7, 7, 7, 7], lengths, max_depth=100, **settings)["reasoning_trace"]
    assert [
        index for index, chain in enumerate(trace["chains"]) if chain["finish_reason"] == "pruned"
    ] == pruned_indices
    assert count_answers(trace)["7"] == (2 if "max_chains" in settings else 4)


def test_chain_with_no_answer_is_compensated_to_reach_min_confidence():
    graph = create_scripted_graph(["Hmm.", *["The answer is 7."] * 9], settings={"strategy": "adaptive"})
    result = graph.invoke(QUESTION, context={"min_confidence": 0.6})
    assert (result["status"], len(result["reasoning_trace"]["chains"])) == ("answered", 5)


@pytest.mark.parametrize(
    ("min_confidence", "chain_count", "status"),
    [(0.6, 2, "answered"), (0.65, 3, "answered"), (0.8, 5, "answered"), (0.92, 2, "low_confidence")],
)
def test_unanimous_vote_continues_to_a_reachable_min_confidence(min_confidence, chain_count, status):
    result = run_adaptive([7], min_confidence=min_confidence)
    assert (len(result["reasoning_trace"]["chains"]), result["status"]) == (chain_count, status)


def test_calibration_keeps_the_vote_that_it_was_fitted_on():
    calibration = {"slope": 1, "intercept": 0, "fitted_for": {"strategy": "adaptive", "strategy_revision": 2}}
    assert len(run_adaptive([7], min_confidence=0.8, calibration=calibration)["reasoning_trace"]["chains"]) == 2
    with pytest.raises(SettingsError, match="strategy_revision=1, not 2"):
        run_adaptive([7], calibration=calibration | {"fitted_for": {"strategy": "adaptive"}})
