"""Runs strategies on the same questions, resumably."""

import hashlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig

from entro_graph.errors import InputError
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.grading import grade_example, validate_expected_labels
from entro_graph.evaluation.pool import PooledDecoder, SamplePool
from entro_graph.evaluation.report import summarize_records
from entro_graph.files.json_lines import JsonLinesFile
from entro_graph.files.locks import lock_file
from entro_graph.files.manifest import derive_question_seed, open_manifest, write_json
from entro_graph.graph.builder import create_reasoning_graph
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.rendering.html import write_report
from entro_graph.settings import ReasoningSettings, parse_strategy

_NOT_TIMED = {"elapsed_seconds": None}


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
    validate_expected_labels([examples[index] for index in indices], graph.preparer.settings)
    directory = Path(output_directory)
    results_file, pool_file = (JsonLinesFile(directory / name) for name in ("results.jsonl", "pool.jsonl"))
    *earlier_sources, source = _describe_prefixes(examples)
    result_files = [results_file.path, pool_file.path, directory / "summary.json"]
    with lock_file(results_file.path):
        pinned = open_manifest(directory / "manifest.json", graph, source, result_files, {"strategy"}, earlier_sources)
        revisions = {name: get_strategy(values).revision for name, values in settings.items()}
        results = _Results(results_file, revisions, indices, report_progress)
        replayed_names = _select_replayed_strategies(settings, is_timed=concurrency == 1) if should_replay else []
        live_names, pool = [name for name in settings if name not in replayed_names], SamplePool(pool_file)
        live_graph, replay_graph = (_create_pooled_graph(graph, pool, replays) for replays in (False, True))

        def answer_question(index: int, config: RunnableConfig) -> None:
            # The order rotates, so that no timed strategy is always the one that finds the prompt cached.
            shift = index % len(live_names) if live_names else 0
            for name in [*live_names[shift:], *live_names[:shift], *replayed_names]:
                if (name, index) in results.pending:
                    context, is_live = pinned | overrides[name], name in live_names
                    context["seed"] = derive_question_seed(context["seed"], examples[index].question)
                    record = grade_example(live_graph if is_live else replay_graph, examples[index], config, context)
                    results.add_record(name, index, record | ({} if is_live and concurrency == 1 else _NOT_TIMED))

        with ThreadPoolExecutor(concurrency) as executor, graph.group_calls() as config:
            list(executor.map(partial(answer_question, config=config), indices))
        summary = summarize_records({name: [results.records[name, index] for index in indices] for name in settings})
        write_json(directory / "summary.json", summary)
        write_report(directory / "report.html", summary, read_current_records(results_file.path, revisions, indices))
    return summary


def read_current_records(path: Path, revisions: Mapping[str, int], indices: range) -> Iterator[dict[str, Any]]:
    """Yield the records at `indices` of each strategy in `revisions`, except those of an outdated revision."""
    for record in JsonLinesFile(path).read_records():
        if record["index"] in indices and record.get("strategy_revision", 1) == revisions.get(record["strategy"]):
            yield record


class _Results:
    """The results of each strategy's current revision on the questions at `indices`. Traces stay on disk."""

    def __init__(
        self,
        file: JsonLinesFile,
        revisions: Mapping[str, int],
        indices: range,
        report_progress: Callable[[int, int], object],
    ) -> None:
        self._file, self._revisions, self._report_progress = file, revisions, report_progress
        self._lock = threading.Lock()
        self._tasks = tasks = {(name, index) for name in revisions for index in indices}
        records = read_current_records(file.path, revisions, indices)
        self.records = {(record["strategy"], record["index"]): _drop_trace(record) for record in records}
        self.pending = tasks - {task for task, record in self.records.items() if "error" not in record}
        report_progress(len(tasks) - len(self.pending), len(tasks))

    def add_record(self, name: str, index: int, record: dict[str, Any]) -> None:
        record = {"strategy": name, "strategy_revision": self._revisions[name], "index": index, **record}
        with self._lock:
            self._file.append_record(record)
            self.records[name, index] = _drop_trace(record)
            self.pending.remove((name, index))
            self._report_progress(len(self._tasks) - len(self.pending), len(self._tasks))


def _describe_prefixes(examples: Sequence[Example]) -> Iterator[dict[str, str]]:
    """Hash the `repr` of each prefix of the examples, so that a run can resume after rows were appended."""
    hasher = hashlib.sha256()
    for index, example in enumerate(examples):
        hasher.update(f"{', ' if index else '['}{(example.question, example.expected)!r}".encode())
        (closed := hasher.copy()).update(b"]")
        yield {"data": closed.hexdigest(), "answer_type": examples[0].answer_type}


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


def _drop_trace(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key != "reasoning_trace"}
