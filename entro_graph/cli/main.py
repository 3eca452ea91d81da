"""The entry point, which turns errors into one message and an exit status."""

import logging
import os
import sys

import typer

from entro_graph.cli.ask import ask_question
from entro_graph.cli.batch import answer_batch
from entro_graph.cli.calibrate import calibrate_confidence
from entro_graph.cli.evaluate import evaluate_dataset
from entro_graph.cli.render import render_tree
from entro_graph.errors import DecoderError, EntroGraphError
from entro_graph.rendering.terminal import escape_controls

_INTERRUPTED_STATUS = 130

# Plain help, since Typer's Rich formatting is slow to import.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("ask")(ask_question)
app.command("render")(render_tree)
app.command("batch")(answer_batch)
app.command("eval")(evaluate_dataset)
app.command("calibrate")(calibrate_confidence)


@app.callback()
def describe_commands() -> None:
    """Entropy-guided reasoning with a local Hugging Face model."""


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr)  # looked up late, since Rich redirects it during a live display


def main() -> None:
    logger = logging.getLogger("entro_graph")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StderrHandler()]
    try:
        app()
    except EntroGraphError as error:
        print(f"Error: {escape_controls(str(error))}", file=sys.stderr)
        sys.exit(1 if isinstance(error, DecoderError) else 2)
    except SystemExit as exit_request:
        if exit_request.code == _INTERRUPTED_STATUS:
            sys.stdout.flush()
            os._exit(_INTERRUPTED_STATUS)  # does not wait for a model load or a forward pass
        raise
