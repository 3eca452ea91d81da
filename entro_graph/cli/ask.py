"""`entro-graph ask`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.live import Live

from entro_graph.cli.options import RunOptions, add_run_options
from entro_graph.errors import InputError
from entro_graph.rendering.terminal import TreeView, render_result

if TYPE_CHECKING:
    from entro_graph.graph.compiled import ReasoningGraph


@add_run_options
def ask_question(
    question: Annotated[str, typer.Argument(help="The question, or - to read it from stdin.")],
    options: RunOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result and its trace as JSON.")] = False,
    html_file: Annotated[Path | None, typer.Option(help="Also write the tree as an HTML page.")] = None,
) -> None:
    """Answer one question, showing the tree as it grows."""
    if question == "-":
        try:
            question = sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n").strip()
        except UnicodeDecodeError as error:
            raise InputError(f"stdin is not UTF-8 text: {error}") from error
    if not question.strip():
        raise InputError("The question is empty. Pass it as an argument, or pass - and write it to stdin.")
    if html_file and (html_file.is_dir() or not html_file.parent.is_dir()):
        raise InputError(f"--html-file {html_file} is not a file in an existing directory.")
    progress_console = Console(stderr=True)
    with progress_console.status("Loading the model"):
        graph = options.create_graph()
    result = _stream_tree(graph, question, progress_console)
    if as_json:
        print(json.dumps(result))
    else:
        Console().print(render_result(result), soft_wrap=True)
    if html_file:
        from entro_graph.rendering.html import TreePage

        TreePage(result).write(html_file)


def _stream_tree(graph: ReasoningGraph, question: str, console: Console) -> dict[str, Any]:
    view, result = TreeView(), {}
    with Live(view, console=console, transient=True, auto_refresh=False) as live:
        for mode, chunk in graph.stream({"question": question}, stream_mode=["custom", "updates"]):
            if mode == "custom":
                view.add_event(chunk)
            elif "vote" in chunk:
                result = {key: value for key, value in chunk["vote"].items() if key != "messages"}
            elif "generate_step" not in chunk:
                live.refresh()
    console.print(view.create_table(), "")
    return result
