"""Runs strategies on the same questions, resumably."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig

from entro_graph.errors import InputError, SettingsError
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.pool import PooledDecoder, SamplePool
from entro_graph.evaluation.report import summarize_records
from entro_graph.files.json_lines import JsonLinesFile
from entro_graph.files.manifest import derive_question_seed, open_manifest, write_json
from entro_graph.graph.builder import create_reasoning_graph
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.reasoning.answers import create_answer_format
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.rendering.html import write_report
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
    should_replay: bool = True,
    report_progress: Callable[[int, int], object] = lambda _finished, _total: None,
) -> dict[str, Any]:
    """Run each of `strategies` (`NAME[@CHAINS][:SETTING=VALUE,...]`) on the examples, and return the summary.

    Seconds are recorded only if `concurrency` is 1, since concurrent questions slow each other down, and
    only for strategies that replay no stored samples.
    """
    overrides = {name: parse_strategy(name) for name in strategies}
    indices = range(len(examples))[offset:][:limit]
    if not indices or not overrides:
        raise InputError(f"Nothing to run: {len(overrides)} strategies, {len(examples)} questions and offset={offset}.")
    settings = {name: graph.preparer.resolve_settings(values) for name, values in overrides.items()}
    directory = Path(output_directory)
    results_file, pool_file = (JsonLinesFile(directory / name) for name in ("results.jsonl", "pool.jsonl"))
    digest = hashlib.sha256(repr([(example.question, example.expected) for example in examples]).encode()).hexdigest()
    result_files = [results_file.path, pool_file.path, directory / "summary.json"]
    pinned = open_manifest(directory / "manifest.json", graph, {"data": digest}, result_files, {"strategy"})
    records = {(record["strategy"], record["index"]): _drop_trace(record) for record in results_file.read_records()}
    pending = {(name, index) for name in settings for index in indices} - {
        task for task, record in records.items() if "error" not in record
    }
    replayed_names = _select_replayed_strategies(settings, is_timed=concurrency == 1) if should_replay else []
    live_names = [name for name in settings if name not in replayed_names]
    pool, lock, task_count = SamplePool(pool_file), threading.Lock(), len(settings) * len(indices)
    live_graph, replay_graph = (_create_pooled_graph(graph, pool, replays) for replays in (False, True))

    def answer_question(index: int, config: RunnableConfig) -> None:
        # The order rotates, so that no timed strategy is always the one that finds the prompt cached.
        shift = index % len(live_names) if live_names else 0
        for name in [*live_names[shift:], *live_names[:shift], *replayed_names]:
            if (name, index) not in pending:
                continue
            seed = derive_question_seed(overrides[name].get("seed", pinned["seed"]), examples[index].question)
            record = {"strategy": name, "index": index} | _answer_example(
                live_graph if name in live_names else replay_graph,
                examples[index],
                config,
                pinned | overrides[name] | {"seed": seed},
                is_timed=concurrency == 1 and name in live_names,
            )
            with lock:
                results_file.append_record(record)
                records[name, index] = _drop_trace(record)
                pending.remove((name, index))
                report_progress(task_count - len(pending), task_count)

    report_progress(task_count - len(pending), task_count)
    with ThreadPoolExecutor(concurrency) as executor, graph.group_calls() as config:
        list(executor.map(partial(answer_question, config=config), indices))
    summary = summarize_records({name: [records[name, index] for index in indices] for name in settings})
    write_json(directory / "summary.json", summary)
    write_report(directory / "report.html", summary, _select_records(results_file, settings, indices))
    return summary


def _select_replayed_strategies(settings: Mapping[str, ReasoningSettings], *, is_timed: bool) -> list[str]:
    """Return the strategies that read the pool, those with independent chains first and by width."""
    names = [name for name, values in settings.items() if values.max_time is None]  # a replay takes no time
    selectors = [name for name in names if get_strategy(settings[name]).selects_independent_chains]
    if is_timed:
        return selectors[1:]
    selectors.sort(key=lambda name: -get_strategy(settings[name]).count_initial_chains(settings[name]))
    return list(dict.fromkeys([*selectors, *names]))


def _create_pooled_graph(graph: ReasoningGraph, pool: SamplePool, should_replay: bool) -> ReasoningGraph:
    preparer = graph.preparer
    return create_reasoning_graph(
        PooledDecoder(preparer.model, pool, should_replay).as_model(),
        settings=preparer.settings,
        limits=preparer.limits,
        answer_extractor=preparer.answer_extractor,
    )


def _select_records(file: JsonLinesFile, names: Container[str], indices: range) -> Iterator[dict[str, Any]]:
    return (record for record in file.read_records() if record["strategy"] in names and record["index"] in indices)


def _drop_trace(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != "reasoning_trace"}


def _answer_example(
    graph: ReasoningGraph, example: Example, config: RunnableConfig, context: dict[str, Any], *, is_timed: bool
) -> dict[str, Any]:
    if graph.preparer.settings.answer_type == "auto" and not graph.preparer.settings.choices:
        context = {"answer_type": example.answer_type} | context
    try:
        result = graph.invoke({"question": example.question}, config, context=context)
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
        "output_tokens": trace["usage"]["output_tokens"] + trace["usage"].get("scoring_tokens", 0),
        "action_counts": Counter(step["action"] for step in trace["steps"] if step["action"] and step["parent_id"]),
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
