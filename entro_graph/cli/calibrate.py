"""`entro-graph calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from entro_graph.cli.evaluate import DataArgument, LimitOption, OffsetOption
from entro_graph.cli.options import RunOptions, add_run_options
from entro_graph.cli.progress import show_progress
from entro_graph.errors import InputError


@add_run_options
def calibrate_confidence(
    data: DataArgument,
    output_file: Annotated[Path, typer.Option(help="Receives the settings; the answers go to FILE.results.")],
    options: RunOptions,
    target_error: Annotated[float | None, typer.Option(help="Pick min_confidence for this error rate.")] = None,
    offset: OffsetOption = 0,
    limit: LimitOption = None,
    concurrency: Annotated[int, typer.Option(min=1, help="Questions at a time.")] = 16,
) -> None:
    """Fit confidence to labelled questions, and write a settings file."""
    from entro_graph.evaluation.calibration import calibrate_settings
    from entro_graph.evaluation.datasets import read_dataset
    from entro_graph.files.manifest import write_json

    results_directory = output_file.with_name(f"{output_file.name}.results")
    if output_file.exists() and not results_directory.exists():
        raise InputError(f"{output_file} exists, and does not come from an earlier calibration. Write to another path.")
    examples, graph = read_dataset(data), options.create_graph()
    with show_progress() as report_progress:
        result = calibrate_settings(
            graph,
            examples,
            results_directory,
            target_error=target_error,
            offset=offset,
            limit=limit,
            concurrency=concurrency,
            report_progress=report_progress,
        )
    write_json(output_file, result.settings.model_dump(mode="json", exclude_unset=True))
    print("Brier score: {:.3f} before, {:.3f} after (cross-validated).".format(*result.brier_scores))
    if target_error:
        counts = f"{result.answered_count} of {result.label_count}"
        print(f"min_confidence={result.settings.min_confidence:.3f} answers {counts} questions.")
