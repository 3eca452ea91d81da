"""The progress display of long commands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from entro_graph.errors import DecoderError

_LOG_INTERVAL_SECONDS = 30


@contextmanager
def show_progress() -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the finished and the total count. A log file gets lines in place of a bar."""
    console, next_log_time = Console(stderr=True), monotonic() + _LOG_INTERVAL_SECONDS
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    display = Progress(
        *columns, console=console, transient=True, speed_estimate_period=3600, disable=not console.is_terminal
    )
    with display as progress:

        def report_progress(finished_count: int, total_count: int) -> None:
            nonlocal next_log_time
            if not progress.tasks:  # resumed results do not count in the speed
                progress.add_task("Answering", completed=finished_count, total=total_count)
            task = progress.tasks[0]
            progress.update(task.id, completed=finished_count)
            if not console.is_terminal and monotonic() >= next_log_time:
                next_log_time = monotonic() + _LOG_INTERVAL_SECONDS
                remaining = f", about {task.time_remaining / 60:.0f} min left" if task.time_remaining else ""
                console.print(f"{finished_count} of {total_count}{remaining}")

        try:
            yield report_progress
        except DecoderError, KeyboardInterrupt:
            console.print("The finished results are saved. Run the same command to continue.")
            raise
