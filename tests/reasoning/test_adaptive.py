import random
from collections import Counter

import pytest

from tests.helpers import QUESTION, create_scripted_graph

SAFE_LEADS = {"low": (2, 2), "medium": (2, 3), "high": (4, 4)}


def run_adaptive(values, lengths=None, **settings):
    """Chain `index` writes `lengths[index]` steps, and answers `values[index]`."""
    replies = [
        f"This is chain {index}.\n" * length + f"The answer is {value}."
        for index, (value, length) in enumerate(zip(values, lengths or [1] * len(values), strict=True))
    ]
    return create_scripted_graph(replies, settings={"strategy": "adaptive"} | settings).invoke(QUESTION)


def count_sequential_chains(values, effort):
    """Draw one chain at a time until the lead is safe, or the remaining chains cannot overturn it."""
    for count in range(1, len(values)):
        first, second = [*sorted(Counter(values[:count]).values(), reverse=True), 0][:2]
        if first - second >= SAFE_LEADS[effort][second > 0] or first - second > len(values) - count:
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
    ],
)
def test_vote_ends_at_the_lead_of_its_effort(values, settings, votes, finish_reason):
    trace = run_adaptive(values, **settings)["reasoning_trace"]
    assert (trace["votes"], trace["finish_reason"]) == (votes, finish_reason)


@pytest.mark.parametrize("effort", SAFE_LEADS)
def test_chain_lengths_change_neither_the_chains_that_run_nor_the_vote(effort):
    generator = random.Random(effort)
    for _ in range(25):
        values = generator.choices([7, 8, 9], [3, 2, 1], k=generator.randint(1, 12))
        lengths = [generator.randint(1, 6) for _ in values]
        trace = run_adaptive(values, lengths, effort=effort, max_chains=len(values))["reasoning_trace"]
        assert trace["votes"] == Counter(map(str, values[: count_sequential_chains(values, effort)]))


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
    assert run_adaptive(values, answer_type="text")["reasoning_trace"]["votes"] == votes
