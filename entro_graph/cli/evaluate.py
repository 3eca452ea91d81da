"""`entro-graph eval`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from entro_graph.cli.options import RunOptions, add_run_options
from entro_graph.cli.progress import show_progress
from entro_graph.rendering.summary import render_summary
from entro_graph.settings import parse_strategy

DataArgument = Annotated[str, typer.Argument(help="A CSV, JSON or JSONL file, or gsm8k, svamp, strategyqa or csqa.")]
OffsetOption = Annotated[int, typer.Option(min=0, help="Skip this many questions.")]
LimitOption = Annotated[int | None, typer.Option(min=1, help="Run at most this many questions.")]


@add_run_options
def evaluate_dataset(
    data: DataArgument,
    output_directory: Annotated[Path, typer.Option(help="Receives the results; a rerun resumes.")],
    options: RunOptions,
    strategy: Annotated[list[str] | None, typer.Option(help="NAME[@CHAINS][:SETTING=VALUE,...]; repeat it.")] = None,
    offset: OffsetOption = 0,
    limit: LimitOption = None,
    concurrency: Annotated[
        int, typer.Option(min=1, help="Questions at a time; above 1, seconds are not recorded.")
    ] = 1,
    live: Annotated[bool, typer.Option("--live", help="Replay no stored samples, so that all are timed.")] = False,
) -> None:
    """Compare strategies on labelled questions."""
    baselines = [] if options.settings.calibration else ["cot"]  # a calibration holds for one strategy
    strategies = strategy or list(dict.fromkeys([*baselines, options.settings.strategy]))
    for name in strategies:
        options.settings.override(**parse_strategy(name))

    from entro_graph.evaluation.datasets import read_dataset
    from entro_graph.evaluation.runner import evaluate_strategies

    examples, graph = read_dataset(data), options.create_graph()
    with show_progress() as report_progress:
        summary = evaluate_strategies(
            graph,
            examples,
            strategies,
            output_directory,
            offset=offset,
            limit=limit,
            concurrency=concurrency,
            should_replay=not live,
            report_progress=report_progress,
        )
    Console().print(render_summary(summary))
    print(f"The report is in {output_directory / 'report.html'}.", file=sys.stderr)
