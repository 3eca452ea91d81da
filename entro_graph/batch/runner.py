"""Answers rows concurrently, and writes their results in the input's order."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from entro_graph.batch.inputs import QuestionFile
from entro_graph.batch.outputs import OutputFile
from entro_graph.errors import InputError, SettingsError, StateError
from entro_graph.files.locks import lock_file
from entro_graph.files.manifest import derive_question_seed, open_manifest
from entro_graph.files.rows import Row
from entro_graph.graph.compiled import ReasoningGraph

_LOOKAHEAD_FACTOR = 4  # finished rows wait behind a slow one up to this many times the concurrency


class BatchCounts(NamedTuple):
    row_count: int
    error_count: int


def answer_file(
    graph: ReasoningGraph,
    questions: QuestionFile,
    output: OutputFile,
    *,
    concurrency: int,
    report_progress: Callable[[int, int], object] = lambda _finished, _total: None,
) -> BatchCounts:
    """Append a result for each row that `output` lacks. A fault of the decoder stops the run."""
    output_file = output.path
    graph.preparer.resolve_settings({})
    with lock_file(output_file):
        source = {"input": questions.digest, "question_column": questions.column}
        pinned = open_manifest(
            output_file.with_name(f"{output_file.name}.manifest.json"), graph, source, [output_file], set()
        )
        rows, row_count, error_count = questions.read_rows(), 0, 0
        for record in output.read_records():
            row_count, error_count = row_count + 1, error_count + ("error" in record)
            if (row := next(rows, None)) is None or record.get("input") != output.format_input(row.values):
                raise StateError(
                    f"Result {row_count} in {output_file} is not for that row of the input, so the file was edited. "
                    "Delete it and the results after it, or write to another path."
                )
        report_progress(row_count, questions.row_count)
        with ThreadPoolExecutor(concurrency) as executor, graph.group_calls() as config:

            def answer_row(row: Row) -> dict[str, Any]:
                try:
                    question = questions.get_question(row)
                    context = pinned | {"seed": derive_question_seed(pinned["seed"], question)}
                    result = graph.invoke({"question": question}, config, context=context)
                except SettingsError:
                    raise  # it would recur on every row
                except InputError as error:
                    return {"input": row.values, "error": str(error)}
                return {"input": row.values} | {name: result[name] for name in ("answer", "confidence", "status")}

            for record in executor.map(answer_row, rows, buffersize=concurrency * _LOOKAHEAD_FACTOR):
                output.append_record(record)
                row_count, error_count = row_count + 1, error_count + ("error" in record)
                report_progress(row_count, questions.row_count)
    return BatchCounts(row_count, error_count)
