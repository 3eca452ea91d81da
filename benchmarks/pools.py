"""Stores the sample pools in compact form, and reads their chains without loading the model's weights."""

import json
import lzma
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from entro_graph import create_reasoning_graph
from entro_graph.decoding.checkpoint import Checkpoint, get_context_length
from entro_graph.decoding.protocol import LoadedModel, StepOutput, StepRequest
from entro_graph.evaluation.datasets import Example, read_dataset
from entro_graph.evaluation.grading import is_correct_answer
from entro_graph.evaluation.pool import PooledDecoder, SamplePool
from entro_graph.files.json_lines import JsonLinesFile
from entro_graph.files.manifest import derive_question_seed
from entro_graph.graph.state import read_tree
from entro_graph.reasoning.answers import create_answer_format
from entro_graph.reasoning.trace import create_result
from entro_graph.reasoning.tree import Step, Tree
from entro_graph.settings import ReasoningSettings

RESULTS_DIRECTORY = Path(__file__).parent / "results"
DATA_FILES = {
    "gsm8k": "gsm8k/test.jsonl",
    "svamp": "svamp/SVAMP.json",
    "strategyqa": "strategyqa/task.json",
    "csqa": "csqa/dev_rand_split.jsonl",
}
TUNING_QUESTION_COUNT = 200
TUNING_INDICES = range(42)  # those that have stored chains
TUNING_CHAIN_COUNT = 8


@dataclass(frozen=True)
class PooledQuestion:
    example: Example
    settings: ReasoningSettings
    tree: Tree

    @cached_property
    def chains(self) -> list[list[Step]]:
        return [*map(self.tree.get_path, self.tree.leaves)]

    def grade_tree(self, tree: Tree, settings: ReasoningSettings) -> dict[str, Any]:
        result = create_result(tree, settings, create_answer_format(settings, self.example.question, False, None), "")
        return {
            "answer": result["answer"],
            "is_correct": is_correct_answer(result["answer"], self.example, settings),
            "confidence": result["confidence"],
            "output_tokens": tree.token_count,
        }


def restore_pool(dataset: str, directory: Path) -> None:
    stored = RESULTS_DIRECTORY / dataset
    if stored.exists() and not directory.exists():
        directory.mkdir(parents=True)
        shutil.copy(stored / "manifest.json", directory)
        (directory / "pool.jsonl").write_bytes(lzma.decompress((stored / "pool.jsonl.xz").read_bytes()))


def save_pool(dataset: str, directory: Path) -> None:
    stored = RESULTS_DIRECTORY / dataset
    stored.mkdir(parents=True, exist_ok=True)
    shutil.copy(directory / "manifest.json", stored)
    (stored / "pool.jsonl.xz").write_bytes(lzma.compress((directory / "pool.jsonl").read_bytes()))


def read_questions(dataset: str, data_directory: Path, indices: range, **settings: Any) -> list[PooledQuestion]:
    """Return the chains that `settings` grow on each question, with their token data."""
    model, pinned = _open_pool(dataset)
    graph, questions = create_reasoning_graph(model, settings=settings | {"include_token_data": True}), []
    for example in read_dataset(data_directory / DATA_FILES[dataset])[indices.start : indices.stop]:
        context = {
            "seed": derive_question_seed(pinned["seed"], example.question),
            "prompt_date": pinned["prompt_date"],
            "answer_type": example.answer_type,
        }
        state = graph.invoke({"question": example.question}, context=context, output_keys=["run", "steps", "progress"])
        tree, resolved = read_tree(state)
        questions.append(PooledQuestion(example, resolved, tree))
    return questions


class _AbsentDecoder:
    def submit_steps(self, requests: Sequence[StepRequest], **_options: Any) -> Future[list[StepOutput]]:
        if requests:
            raise SystemExit("The pool lacks these chains. Decode them with `python -m benchmarks.reproduction`.")
        future: Future[list[StepOutput]] = Future()
        future.set_result([])
        return future

    def release_run(self, run_id: str) -> None: ...

    def close(self) -> None: ...


@cache
def _open_pool(dataset: str) -> tuple[LoadedModel, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as temporary_directory:
        restore_pool(dataset, directory := Path(temporary_directory) / dataset)
        manifest = json.loads((directory / "manifest.json").read_text())
        pool = SamplePool(JsonLinesFile(directory / "pool.jsonl"))
    checkpoint = Checkpoint(manifest["model"], False)
    config = checkpoint.load_config()
    model = LoadedModel(
        name=manifest["model"],
        decoder=_AbsentDecoder(),
        tokenizer=checkpoint.load_chat_tokenizer(config),
        context_length=get_context_length(config),
        dtype=manifest["dtype"],
        quantization=manifest["quantization"],
    )
    return PooledDecoder(model, pool, should_replay=True).as_model(), manifest["settings"]
