import json

import pytest
from filelock import FileLock

from entro_graph.errors import InputError
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.runner import evaluate_strategies
from tests.helpers import create_scripted_graph

# The first value is what `cot` answers.
VALUES = {"Alpha": [1, 9001, 9001], "Beta": [9002] * 3, "Gamma": [1, 2, 3], "Delta": ["unknown"] * 3}
EXAMPLES = [Example(f"{name}?", f"9,00{number}", "number") for number, name in enumerate(VALUES, 1)]
STRATEGIES = ["cot", "self_consistency@3"]


def create_graph(prompts, **settings):
    def get_replies(prompt):
        prompts.append(prompt)
        return [f"The answer is {value}." for name, values in VALUES.items() if name in prompt for value in values]

    return create_scripted_graph(get_replies, settings=settings)


@pytest.mark.parametrize("concurrency", [1, 4])
def test_summary_counts_failures_as_wrong_and_prompts_hold_no_expected_answer(tmp_path, concurrency):
    prompts, examples = [], [*EXAMPLES, Example("word " * 9000, "9005", "number")]
    summary = evaluate_strategies(create_graph(prompts), examples, STRATEGIES, tmp_path, concurrency=concurrency)
    vote = summary["strategies"]["self_consistency@3"]
    assert (vote["accuracy"], vote["paired_difference"], vote["confidence_auroc"]) == (0.4, 0.2, 1.0)
    assert vote["accuracy_interval"] == pytest.approx([0.1176, 0.7693], abs=1e-4)
    assert vote["paired_difference_interval"] == pytest.approx([0.2 - 2.7764 * 0.2, 0.2 + 2.7764 * 0.2], abs=1e-4)
    assert (vote["unanswered_indices"], vote["failed_indices"]) == ([3], [4])
    assert (vote["mean_elapsed_seconds"] is None) == (concurrency > 1)
    assert json.loads((tmp_path / "summary.json").read_text())["strategies"] == summary["strategies"]
    assert prompts
    assert not any("9" in prompt for prompt in prompts)


def test_results_of_an_earlier_strategy_revision_are_computed_again(tmp_path):
    path = tmp_path / "results.jsonl"
    evaluate_strategies(create_graph([]), EXAMPLES, ["cot", "adaptive"], tmp_path)
    records = [json.loads(line) | {"output_tokens": 0} for line in path.read_text().splitlines()]
    for record in records:
        del record["strategy_revision"]
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    strategies = evaluate_strategies(create_graph([]), EXAMPLES, ["cot", "adaptive"], tmp_path)["strategies"]
    assert strategies["cot"]["mean_output_tokens"] == 0 < strategies["adaptive"]["mean_output_tokens"]


def test_appended_examples_extend_a_run_and_replaced_ones_are_refused(tmp_path):
    evaluate_strategies(create_graph([]), EXAMPLES[:2], ["cot"], tmp_path)
    summary = evaluate_strategies(create_graph(prompts := []), EXAMPLES[:3], ["cot"], tmp_path)
    assert (summary["strategies"]["cot"]["question_count"], all("Gamma" in prompt for prompt in prompts)) == (3, True)
    with pytest.raises(InputError, match="another data"):
        evaluate_strategies(create_graph([]), [*EXAMPLES[:2], EXAMPLES[3]], ["cot"], tmp_path)


def test_expected_answer_outside_the_choices_is_refused(tmp_path):
    with pytest.raises(InputError, match="'Billing' is not among"):
        evaluate_strategies(
            create_graph([], choices=["Sales", "Bug"]), [Example("Alpha?", "Billing")], ["cot"], tmp_path
        )


def test_second_writer_is_refused(tmp_path):
    with FileLock(tmp_path / "results.jsonl.lock"), pytest.raises(InputError, match="Another process"):
        evaluate_strategies(create_graph([]), EXAMPLES, ["cot"], tmp_path)


def test_rerun_resumes_after_a_torn_line(tmp_path):
    evaluate_strategies(create_graph([]), EXAMPLES, ["cot"], tmp_path, limit=2)
    results_file, prompts = tmp_path / "results.jsonl", []
    results_file.write_bytes(results_file.read_bytes()[:-9])
    evaluate_strategies(create_graph(prompts), EXAMPLES, ["cot"], tmp_path)
    assert len(prompts) == 3
    assert sorted(json.loads(line)["index"] for line in results_file.read_text().splitlines()) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("examples", "settings", "name"), [(EXAMPLES[1:], {}, "data"), (EXAMPLES, {"top_k": 5}, "top_k")]
)
def test_directory_of_another_run_is_refused(tmp_path, examples, settings, name):
    evaluate_strategies(create_graph([]), EXAMPLES, ["cot"], tmp_path)
    with pytest.raises(InputError, match=f"another {name}"):
        evaluate_strategies(create_graph([], **settings), examples, ["cot"], tmp_path)
