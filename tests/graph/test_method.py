"""The method, through the real graph with a scripted decoder."""

import json
import random

import pytest

from entro_graph import Decision, Strategy, register_strategy
from entro_graph.errors import SettingsError
from tests.helpers import LONG_REPLY, QUESTION, create_scripted_graph, get_path, vote_on


@register_strategy
class AlwaysStop(Strategy):
    name = "always_stop"

    def decide_action(self, step, tree, settings):
        return Decision("stop", "stop")


@register_strategy
class AlwaysExpand(Strategy):
    name = "always_expand"

    def decide_action(self, step, tree, settings):
        return Decision("expand", "expand")


def run_chain(settings, replies=(LONG_REPLY,), **options):
    result = create_scripted_graph(replies, settings={"min_chains": 1} | settings, **options).invoke(QUESTION)
    return result, result["reasoning_trace"]


@pytest.mark.parametrize(
    ("parent_logit", "step_logit", "expected"),
    [(3, 9, "deepen"), (1, 0, "deepen"), (0, 1, "expand"), (9, 3, "stop")],
)
def test_metrics_drive_all_four_states(parent_logit, step_logit, expected):
    # As one of four logits rises, entropy falls, and variance rises from 0 and then returns to it.
    logits = {"parent": parent_logit, "step": step_logit}
    reply = "parent a a\nstep a a\nThe answer is 1."
    _, trace = run_chain({"epsilon": 0}, [reply], get_logit=lambda token: logits.get(token, 0))
    assert (trace["steps"][1]["recommended_action"], trace["steps"][1]["action"]) == (expected, expected)


def test_first_step_deepens_without_sampling():
    _, trace = run_chain({"epsilon": 1, "min_chains": 8})
    assert [step["action"] for step in trace["steps"] if step["parent_id"] is None] == ["deepen"] * 8


@pytest.mark.parametrize("soft_stop_steps", [0, 1, 2])
def test_stop_adds_undecided_steps_and_then_concludes(soft_stop_steps):
    conclusion = "First this.\nThen that.\nThe answer is 4 * 5 = 20 apples.\nMore text"
    result, trace = run_chain({"strategy": "always_stop", "soft_stop_steps": soft_stop_steps}, conclusion=conclusion)
    expected = [("reasoning", "stop"), *[("reasoning", None)] * soft_stop_steps, ("forced_answer", None)]
    assert [(step["type"], step["action"]) for step in trace["steps"]] == expected
    assert (result["answer"], result["status"], trace["chains"][0]["finish_reason"]) == ("20", "answered", "stop")
    assert trace["steps"][-1]["text"].endswith("20 apples.\n")


def test_marker_and_value_are_forced_when_the_conclusion_gives_none():
    result, trace = run_chain({"strategy": "always_stop", "soft_stop_steps": 0}, conclusion="Hmm", value=" 42 apples")
    assert [step["type"] for step in trace["steps"]] == ["reasoning", "forced_answer", "forced_answer"]
    assert (result["answer"], trace["steps"][-1]["text"]) == ("42", "\nThe answer is 42")
    assert 0 not in trace["steps"][1]["token_ids"]


def test_unmarked_number_counts_only_at_eos():
    assert vote_on(["She is left with 5 apples."])["answer"] == "5"
    assert (
        vote_on(["She starts with 5 apples.\nMore"], settings={"max_depth": 1}, conclusion="5 and " * 99, value=" 3")[
            "answer"
        ]
        == "3"
    )


def test_chain_finishes_at_the_marker_line_before_an_invented_question():
    result = vote_on(["The answer is X.\nThe answer is 5.\nQuestion: 1 + 1?\nThe answer is 2.\n"])
    assert (result["answer"], result["messages"][-1].content) == ("5", "The answer is X.\nThe answer is 5.")


def test_expand_beyond_max_chains_is_recorded_and_run_as_deepen():
    _, trace = run_chain({"strategy": "always_expand", "max_chains": 3})
    assert len(trace["chains"]) == 3
    assert [step["action"] for step in trace["steps"]][:4] == ["expand", "expand", "deepen", "deepen"]
    assert trace["steps"][2]["recommended_action"] == "expand"


def test_depth_limit_decides_nothing_and_truncates():
    result, trace = run_chain({"max_depth": 2, "epsilon": 0}, conclusion="The answer is 6.")
    assert [(step["recommended_action"], step["action"]) for step in trace["steps"]][1:] == [(None, None)] * 2
    assert (result["answer"], result["status"]) == ("6", "truncated")


def test_time_limit_still_yields_a_vote():
    result, trace = run_chain({"max_time": 1e-9}, value=" 6")
    assert (result["answer"], result["status"], trace["finish_reason"]) == ("6", "truncated", "max_time")


@pytest.mark.parametrize("seed", range(40))
def test_budgets_hold_and_every_chain_votes(seed):
    generator = random.Random(seed)
    settings = {
        "seed": seed,
        "strategy": generator.choice(["entroduction", "always_expand", "self_consistency"]),
        "epsilon": generator.random(),
        "max_chains": (max_chains := generator.randint(1, 9)),
        "min_chains": generator.randint(1, max_chains),
        "max_total_tokens": generator.choice([25, 60, 200, 700, 1500]),
        "max_step_tokens": generator.choice([4, 9, 128]),
        "max_depth": generator.randint(1, 40),
    }
    result, trace = run_chain(settings, [LONG_REPLY[:-16] * 9], conclusion="and on " * 99, value=" " + "1" * 50)
    assert trace["usage"]["output_tokens"] == sum(len(step["token_ids"]) for step in trace["steps"])
    assert trace["usage"]["output_tokens"] <= settings["max_total_tokens"]
    assert sum(trace["votes"].values()) == len(trace["chains"]) <= max_chains
    for chain in trace["chains"]:
        steps = [step for step in get_path(trace, chain["last_step_id"]) if step["type"] == "reasoning"]
        assert len(steps) <= settings["max_depth"]
        assert all(len(step["token_ids"]) <= settings["max_step_tokens"] for step in steps)
    assert json.loads(json.dumps(trace)) == trace
    assert result["answer"]


def test_budget_too_small_for_an_answer_is_refused():
    with pytest.raises(SettingsError, match="max_total_tokens=5"):
        run_chain({"max_total_tokens": 5})


def test_vote_merges_spellings_and_ignores_empty_chains():
    result = vote_on([f"The answer is {value}." for value in ("0.5", "1/2", r"\frac{1}{2}", "2")] + [""])
    assert (result["answer"], result["reasoning_trace"]["votes"]) == ("0.5", {"0.5": 3, "2": 1})
    assert result["confidence"] == 3 / 6


@pytest.mark.parametrize("likelier", ["1", "2"])
def test_tie_goes_to_the_higher_logprob(likelier):
    assert (
        vote_on(["The answer is 1.", "The answer is 2."], get_logit=lambda token: token == likelier)["answer"]
        == likelier
    )


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        (["The answer is unknown.", "The answer is 2."], (None, "no_answer")),
        (["No idea at all."], (None, "no_answer")),
        (["The answer is 2."], ("2", "low_confidence")),
        (["The answer is unknown.", *["The answer is 2."] * 3], ("2", "answered")),
    ],
)
def test_status(replies, expected):
    result = vote_on(replies, settings={"min_confidence": 0.55})
    assert (result["answer"], result["status"]) == expected


def test_cot_is_one_chain_with_no_decisions():
    _, trace = run_chain({"strategy": "cot", "min_chains": 4})
    assert len(trace["chains"]) == 1
    assert {(step["recommended_action"], step["action"]) for step in trace["steps"]} == {(None, None)}


@pytest.mark.parametrize(
    ("method", "value", "message"), [("decide_action", "deepen", "Decision"), ("compute_vote_weight", 10, "weight 10")]
)
def test_invalid_strategy_result_names_the_strategy(monkeypatch, method, value, message):
    monkeypatch.setattr(AlwaysStop, method, lambda *_: value)
    with pytest.raises(SettingsError, match=f"always_stop.*{message}"):
        run_chain({"strategy": "always_stop"})
