import json

import pytest

from entro_graph import create_reasoning_graph
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.runner import evaluate_strategies
from tests.helpers import summarize_tree

EXAMPLES = [Example("How many apples are left?", "4", "number"), Example("How many pears are left?", "5", "number")]
SETTINGS = {"max_step_tokens": 6, "max_depth": 4, "max_total_tokens": 4000}
SELECTORS = ["self_consistency@3", "self_consistency@2", "adaptive_consistency@3", "deepconf@3:keep_fraction=0.5"]


@pytest.fixture
def decoded_requests(tiny_model, monkeypatch):
    decoded, submit_steps = [], tiny_model.decoder.submit_steps

    def record_requests(requests, **options):
        decoded.extend(requests)
        return submit_steps(requests, **options)

    monkeypatch.setattr(tiny_model.decoder, "submit_steps", record_requests)
    return decoded


def read_trees(directory):
    records = map(json.loads, (directory / "results.jsonl").read_text().splitlines())
    return {(record["strategy"], record["index"]): summarize_tree(record) for record in records}


def test_selectors_replay_one_pool_and_have_no_seconds(tiny_model, decoded_requests, tmp_path):
    graph = create_reasoning_graph(tiny_model, settings=SETTINGS)
    evaluate_strategies(graph, EXAMPLES, SELECTORS[:1], tmp_path)
    decoded_requests.clear()
    summary = evaluate_strategies(graph, EXAMPLES, SELECTORS, tmp_path)
    assert decoded_requests == []
    assert [figures["mean_elapsed_seconds"] is None for figures in summary["strategies"].values()] == [
        False,
        True,
        True,
        True,
    ]


def test_replayed_trees_equal_live_ones(tiny_model, decoded_requests, tmp_path):
    graph, names = (
        create_reasoning_graph(tiny_model, settings=SETTINGS),
        [*SELECTORS[:2], "entroduction@3:min_chains=2"],
    )
    evaluate_strategies(graph, EXAMPLES, names, tmp_path / "live", should_replay=False)
    live_count = len(decoded_requests)
    evaluate_strategies(graph, EXAMPLES, names, tmp_path / "replayed", concurrency=2)
    assert read_trees(tmp_path / "replayed") == read_trees(tmp_path / "live")
    assert len(decoded_requests) - live_count < 0.7 * live_count


def test_each_question_has_its_own_seed(tiny_model, tmp_path):
    evaluate_strategies(create_reasoning_graph(tiny_model, settings=SETTINGS), EXAMPLES, ["cot"], tmp_path)
    records = map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())
    assert len({record["reasoning_trace"]["settings"]["seed"] for record in records}) == 2
