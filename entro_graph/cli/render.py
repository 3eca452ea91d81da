"""`entro-graph render`."""

from pathlib import Path
from typing import Annotated

import typer

from entro_graph.schema import read_json_file


def render_tree(
    result_file: Annotated[Path, typer.Argument(help="The output of `ask --json`, or a trace.")],
    html_file: Annotated[Path, typer.Option(help="Receives the page.")],
) -> None:
    """Write a saved result's tree as an HTML page. Loads no model."""
    from entro_graph.rendering.html import TreePage

    TreePage(read_json_file(result_file)).write(html_file)
