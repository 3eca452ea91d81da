"""`entro-graph batch`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from entro_graph.cli.options import RunOptions, add_run_options
from entro_graph.cli.progress import show_progress


@add_run_options
def answer_batch(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, JSONL, JSON, or text with one question per line.")],
    output_file: Annotated[Path, typer.Option(help="A .jsonl, .csv or .tsv file; a rerun resumes it.")],
    options: RunOptions,
    question_column: Annotated[str | None, typer.Option(help="The column or key that holds the question.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=1024, help="Questions at a time.")] = 16,
) -> None:
    """Answer a file of questions."""
    from entro_graph.batch.inputs import QuestionFile
    from entro_graph.batch.outputs import create_output_file
    from entro_graph.files.rows import open_text

    with open_text(file) as text_file:
        questions = QuestionFile(file, text_file, question_column)
        output = create_output_file(output_file, questions.columns, questions.column)

        from entro_graph.batch.runner import answer_file

        graph = options.create_graph()
        with show_progress() as report_progress:
            counts = answer_file(graph, questions, output, concurrency=concurrency, report_progress=report_progress)
    print(f"{counts.row_count} rows, {counts.error_count} with an error.", file=sys.stderr)
