import random
from collections import Counter

import pytest
from scipy import stats

from entro_graph.reasoning.metrics import StepMetrics
from entro_graph.reasoning.strategies.adaptive_consistency import compute_lead_probability
from entro_graph.reasoning.strategies.entroduction import recommend_action
from entro_graph.settings import strategy_names
from entro_graph.testing import ScriptedDecoder
from tests.helpers import LONG_REPLY, QUESTION, create_scripted_graph, get_prompt


def write_answers(values):
    return [f"The answer is {value}." for value in values]


@pytest.mark.parametrize(("first", "second"), [(0, 0), (3, 0), (4, 0), (6, 1), (20, 13)])
def test_lead_probability_is_the_beta_tail(first, second):
    assert compute_lead_probability(first, second) == pytest.approx(stats.beta.sf(0.5, first + 1, second + 1))


@pytest.mark.parametrize(("values", "chain_count"), [([7], 4), ([7, 8, 7, 7, 7, 7, 7, 7], 7), ([7, 8], 10)])
def test_adaptive_consistency_stops_once_the_lead_is_safe(values, chain_count):
    graph = create_scripted_graph(
        write_answers(values), settings={"strategy": "adaptive_consistency", "max_chains": 10}
    )
    assert len(graph.invoke(QUESTION)["reasoning_trace"]["chains"]) == chain_count


def test_adaptive_consistency_counts_spellings_together():
    graph = create_scripted_graph(write_answers(["Ada", "ADA"]), settings={"strategy": "adaptive_consistency"})
    assert graph.invoke({"question": "Who wrote it?"})["reasoning_trace"]["votes"] == {"ada": 4}


@pytest.mark.parametrize(("keep_fraction", "answer", "voter_count"), [(0.1, "9", 1), (1, "7", 3)])
def test_deepconf_lets_the_most_confident_chains_vote(keep_fraction, answer, voter_count):
    settings = {"strategy": "deepconf", "max_chains": 3, "keep_fraction": keep_fraction}
    graph = create_scripted_graph(write_answers([7, 9, 7]), settings=settings, get_logit=lambda text: 9 * (text == "9"))
    result = graph.invoke(QUESTION)
    assert result["answer"] == answer
    assert sum(chain["weight"] > 0 for chain in result["reasoning_trace"]["chains"]) == voter_count


def test_tree_of_thoughts_keeps_the_branches_that_the_model_scores_highest(monkeypatch):
    replay_step = ScriptedDecoder._replay_step

    def score_step(decoder, request, reply_indices):
        output = replay_step(decoder, request, reply_indices)
        if output.text.endswith("Yes"):
            output.token_logprobs[-1] = -3.0 if "wrong" in decoder.tokenizer.decode(request.token_ids) else -0.1
        return output

    monkeypatch.setattr(ScriptedDecoder, "_replay_step", score_step)
    replies = ["This start is wrong.\nThe answer is 1.", "This start is sound.\nThe answer is 2."]
    result = create_scripted_graph(replies, settings={"strategy": "tree_of_thoughts", "min_chains": 1}).invoke(QUESTION)
    trace = result["reasoning_trace"]
    assert [(chain["answer"], chain["finish_reason"]) for chain in trace["chains"]] == [
        (None, "pruned"),
        *[("2", "answer")] * 2,
    ]
    assert [step.get("score") for step in trace["steps"][:2]] == pytest.approx([0.0498, 0.9048], abs=1e-4)
    assert (result["confidence"], trace["usage"]["discarded_tokens"]) == (2 / 3, 0)
    assert trace["usage"]["scoring_tokens"] > 0


@pytest.mark.parametrize(("strategy", "text"), [("complex_cot", "The answer is 360."), ("self_talk", '"Ask:"')])
def test_prompted_baselines_run_one_chain_with_their_prompt(strategy, text):
    graph = create_scripted_graph([LONG_REPLY], settings={"strategy": strategy})
    result = graph.invoke(QUESTION)
    assert text in get_prompt(graph, result)
    assert result["reasoning_trace"]["votes"] == {"7": 1}


@pytest.mark.parametrize(
    ("ablation", "expected"),
    [("entropy_only", "deepen deepen stop stop"), ("variance_only", "deepen expand deepen expand")],
)
def test_single_metric_ablations(ablation, expected):
    steps = [StepMetrics(entropy, variance) for entropy in (0.4, 0.6) for variance in (0.4, 0.6)]
    assert [recommend_action(StepMetrics(0.5, 0.5), step, ablation) for step in steps] == expected.split()


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"ablation": "no_adjustment"}, {"deepen": 1}),
        ({"ablation": "no_expand", "epsilon": 0.4}, {"deepen": 0.8, "stop": 0.2}),
        ({"ablation": "random", "expand_rate": 0.1, "stop_rate": 0.3}, {"deepen": 0.6, "expand": 0.1, "stop": 0.3}),
    ],
)
def test_ablations_take_actions_at_their_rates(settings, rates):
    replies = ["The same step again.\n" * 4 + "The answer is 7."]  # equal metrics recommend deepen
    graph = create_scripted_graph(replies, settings=settings | {"min_chains": 200, "max_chains": 1000})
    steps = graph.invoke(QUESTION)["reasoning_trace"]["steps"]
    counts = Counter(step["action"] for step in steps if step["action"] and step["parent_id"])
    assert {action: count / counts.total() for action, count in counts.items()} == pytest.approx(rates, abs=0.05)


@pytest.mark.parametrize("strategy", sorted(strategy_names))
def test_every_strategy_keeps_to_random_budgets_and_limits(strategy):
    generator = random.Random(strategy)
    for _ in range(8):
        limits = {
            "max_chains": generator.randint(1, 9),
            "max_depth": generator.randint(1, 9),
            "max_step_tokens": generator.randint(4, 20),
            "max_total_tokens": generator.randint(40, 900),
        }
        replies = [LONG_REPLY, *write_answers([1, 2]), "No answer here."]
        graph = create_scripted_graph(
            replies, settings={"strategy": strategy}, graph_options={"limits": limits}, value=" 3"
        )
        trace = graph.invoke(QUESTION)["reasoning_trace"]
        assert 0 < len(trace["chains"]) <= limits["max_chains"]
        assert trace["usage"]["output_tokens"] <= limits["max_total_tokens"]
