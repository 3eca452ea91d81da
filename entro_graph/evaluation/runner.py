"""Runs strategies on the same questions, resumably."""

import hashlib
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableLambda

from entro_graph.errors import InputError, SettingsError
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.report import summarize_records
from entro_graph.evaluation.store import ResultStore
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.reasoning.answers import create_answer_format
from entro_graph.settings import ReasoningSettings, parse_model, parse_strategy


def evaluate_strategies(
    graph: ReasoningGraph,
    examples: Sequence[Example],
    strategies: Sequence[str],
    output_directory: Path | str,
    *,
    offset: int = 0,
    limit: int | None = None,
    concurrency: int = 1,
    report_progress: Callable[[int, int], object] = lambda _finished, _total: None,
) -> dict[str, Any]:
    """Run each of `strategies` (`NAME[@CHAINS]`) on the examples, and return the summary that it writes.

    Seconds are recorded only if `concurrency` is 1, since concurrent questions slow each other down.
    """
    overrides = {name: parse_strategy(name) for name in strategies}
    indices = range(len(examples))[offset:][:limit]
    if not indices or not overrides:
        raise InputError(f"Nothing to run: {len(overrides)} strategies, {len(examples)} questions and offset={offset}.")
    store = ResultStore(Path(output_directory))
    shared_settings = _open_directory(store, graph, examples)
    records = {(record["strategy"], record["index"]): _drop_trace(record) for record in store.read_records()}
    # The order rotates, so that no strategy is always the one that finds the prompt cached.
    names = list(overrides)
    tasks = [(names[(index + shift) % len(names)], index) for index in indices for shift in range(len(names))]
    pending = [task for task in tasks if task not in records or "error" in records[task]]

    def run_task(task: tuple[str, int]) -> dict[str, Any]:
        name, index = task
        record = _answer_example(graph, examples[index], shared_settings | overrides[name], is_timed=concurrency == 1)
        return {"strategy": name, "index": index, **record}

    report_progress(finished_count := len(tasks) - len(pending), len(tasks))
    run_batch = RunnableLambda(run_task).batch_as_completed
    for _, record in graph.map_as_completed(run_batch, pending, {"max_concurrency": concurrency}):
        store.append_record(record)
        records[record["strategy"], record["index"]] = _drop_trace(record)
        report_progress(finished_count := finished_count + 1, len(tasks))
    summary = summarize_records({name: [records[name, index] for index in indices] for name in names})
    store.write_json("summary.json", summary)
    return summary


def _drop_trace(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != "reasoning_trace"}


def _open_directory(store: ResultStore, graph: ReasoningGraph, examples: Sequence[Example]) -> dict[str, Any]:
    """Write or check the manifest, and return the settings that it pins."""
    stored, model, settings = store.read_manifest(), graph.preparer.model, graph.preparer.settings
    prompt_date = settings.prompt_date or (stored["settings"]["prompt_date"] if stored else date.today())
    pinned = {"seed": settings.seed or 0, "prompt_date": str(prompt_date)}
    manifest: dict[str, Any] = {
        "model": model.name,
        "dtype": model.dtype,
        "quantization": model.quantization,
        "data": hashlib.sha256(
            repr([(example.question, example.expected) for example in examples]).encode()
        ).hexdigest(),
        "settings": settings.model_dump(mode="json", exclude={"strategy"}) | pinned,
    }
    if stored is None:
        store.write_json("manifest.json", manifest)
        return pinned
    # Parsing fills in the defaults of settings that the stored manifest predates.
    stored_settings = parse_model(ReasoningSettings, stored["settings"]).model_dump(mode="json")
    differences = [name for name, value in manifest.items() if name != "settings" and stored[name] != value]
    differences += [name for name, value in manifest["settings"].items() if stored_settings[name] != value]
    if differences:
        raise InputError(
            f"{store.directory} holds results with another {', '.join(differences)}. Use another output directory."
        )
    return pinned


def _answer_example(
    graph: ReasoningGraph, example: Example, context: dict[str, Any], *, is_timed: bool
) -> dict[str, Any]:
    if graph.preparer.settings.answer_type == "auto" and not graph.preparer.settings.choices:
        context = context | {"answer_type": example.answer_type}
    try:
        result = graph.invoke({"question": example.question}, context=context)
    except SettingsError:
        raise  # it would recur on every question
    except (InputError, RuntimeError) as error:
        return {
            "expected": example.expected,
            "answer": None,
            "is_correct": False,
            "confidence": 0.0,
            "error": str(error),
        }
    trace = result["reasoning_trace"]
    return {
        "expected": example.expected,
        "answer": result["answer"],
        "is_correct": _is_correct(result["answer"], example, parse_model(ReasoningSettings, trace["settings"])),
        "confidence": result["confidence"],
        "step_count": len(trace["steps"]),
        "output_tokens": trace["usage"]["output_tokens"],
        "elapsed_seconds": trace["usage"]["elapsed_seconds"] if is_timed else None,
        "reasoning_trace": trace,
    }


def _is_correct(answer: str | None, example: Example, settings: ReasoningSettings) -> bool:
    """An answer is correct if it would vote together with the expected one."""
    answer_format = create_answer_format(settings, example.question, False, None)
    if answer is None or answer_format is None:
        return answer == example.expected
    expected = answer_format.parse_value(example.expected, "") or example.expected
    keys = answer_format.group_answers([answer, expected])
    return keys[answer] == keys[expected]
