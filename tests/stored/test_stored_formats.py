"""Each directory holds files as one format version wrote them. Never edit them: add a directory for a new version."""

import json
import shutil
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from entro_graph import ReasoningSettings, TreePage, create_reasoning_graph
from entro_graph.batch.inputs import QuestionFile
from entro_graph.batch.outputs import create_output_file
from entro_graph.batch.runner import answer_file
from entro_graph.errors import InputError, StateError
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.runner import evaluate_strategies
from entro_graph.files.rows import open_text
from entro_graph.schema import read_json_file
from entro_graph.testing import ScriptedDecoder
from tests.helpers import QUESTION, create_scripted_graph

THREAD = {"configurable": {"thread_id": "1"}}
EXAMPLES = [Example("What is 2 + 2?", "4", "number"), Example("What is 2 + 3?", "5", "number")]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("version_*")), ids=lambda path: path.name)
def directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "copy")


def resume_evaluation(directory):
    graph = create_scripted_graph(["The answer is 5."], settings={"max_chains": 2, "seed": 1})
    return evaluate_strategies(graph, EXAMPLES, ["cot", "self_consistency"], directory / "evaluation")


def resume_batch(directory, settings=(("strategy", "cot"),)):
    graph = create_reasoning_graph(ScriptedDecoder(["The answer is 9."]).as_model(), settings=dict(settings))
    with open_text(path := directory / "batch/questions.csv") as file:
        questions = QuestionFile(path, file, None)
        output = create_output_file(path.with_name("answers.jsonl"), questions.columns, questions.column)
        answer_file(graph, questions, output, concurrency=1)
    return [record["answer"] for record in output.read_records()]


def test_result_renders(directory):
    assert "We add both numbers." in TreePage(read_json_file(directory / "result.json")).html


def test_settings_file_applies_whole(directory):
    settings = read_json_file(directory / "settings.json")
    result = create_scripted_graph(["The answer is 4."]).invoke({"question": "What is 2 + 2?"}, context=settings)
    assert settings.items() <= result["reasoning_trace"]["settings"].items()


def test_calibrated_file_with_no_strategy_gets_the_one_it_was_fitted_for(tmp_path):
    calibration = {"slope": 5, "intercept": -4, "fitted_for": {"model": "scripted", "strategy": "entroduction"}}
    (path := tmp_path / "settings.json").write_text(json.dumps({"schema_version": 1, "calibration": calibration}))
    model = ScriptedDecoder(["The answer is 4."]).as_model()
    result = create_reasoning_graph(model, settings=ReasoningSettings.from_file(path)).invoke(QUESTION)
    assert (result["reasoning_trace"]["settings"]["strategy"], result["confidence"]) == ("entroduction", 0.5)


def test_checkpoint_resumes(directory, small_model):
    with SqliteSaver.from_conn_string(str(directory / "checkpoints.db")) as saver:
        graph = create_reasoning_graph(small_model, checkpointer=saver)
        stored_texts = {step["text"] for step in graph.get_state(THREAD).values["steps"].values()}
        result = graph.invoke(None, THREAD)
    assert stored_texts < {step["text"] for step in result["reasoning_trace"]["steps"]}
    assert [message.type for message in result["messages"]] == ["human", "ai"]


def test_evaluation_resumes(directory):
    assert resume_evaluation(directory)["strategies"]["cot"]["accuracy"] == 0.5
    assert "We add both numbers." in (directory / "evaluation/report.html").read_text()


def test_sample_pool_replays(directory, small_model):
    stored_pool = (directory / "pool/pool.jsonl").read_bytes()
    graph = create_reasoning_graph(small_model, settings={"max_chain_tokens": 60})
    examples = [Example("What is 12 + 30?", "42", "number")]
    summary = evaluate_strategies(graph, examples, ["self_consistency@2"], directory / "pool", concurrency=2)
    assert summary["strategies"]["self_consistency@2"]["mean_output_tokens"] > 0
    assert (directory / "pool/pool.jsonl").read_bytes() == stored_pool


def test_batch_resumes(directory):
    assert resume_batch(directory) == ["1", "9"]


def test_batch_ends_with_the_default_strategy_that_it_started_with(directory):
    with pytest.raises(InputError, match="another strategy"):
        resume_batch(directory, {})
    manifest_file = directory / "batch/answers.jsonl.manifest.json"
    manifest_file.write_text(manifest_file.read_text().replace('"cot"', '"entroduction"'))
    assert resume_batch(directory, {}) == ["1", "9"]
    assert json.loads((directory / "batch/answers.jsonl").read_text().splitlines()[-1])["confidence"] == 4 / 5


@pytest.mark.parametrize(
    ("name", "open_file"),
    [
        ("settings.json", lambda directory: read_json_file(directory / "settings.json")),
        ("evaluation/manifest.json", resume_evaluation),
        ("batch/answers.jsonl.manifest.json", resume_batch),
    ],
)
def test_newer_file_is_refused_by_name(directory, name, open_file):
    (directory / name).write_text(json.dumps(json.loads((directory / name).read_text()) | {"schema_version": 99}))
    with pytest.raises(StateError, match=f"{name} has schema_version 99"):
        open_file(directory)


def test_newer_checkpoint_is_refused(directory, small_model):
    with SqliteSaver.from_conn_string(str(directory / "checkpoints.db")) as saver:
        graph = create_reasoning_graph(small_model, checkpointer=saver)
        run = graph.get_state(THREAD).values["run"] | {"schema_version": 99}
        graph.update_state(THREAD, {"run": run}, as_node="prepare_input")
        with pytest.raises(StateError, match="checkpoint has schema_version 99"):
            graph.invoke(None, THREAD)
