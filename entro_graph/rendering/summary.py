"""Draws an evaluation's summary in a terminal."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

_COLUMNS = {
    "steps": ("mean_steps", ".1f"),
    "tokens": ("mean_output_tokens", ".0f"),
    "seconds": ("mean_elapsed_seconds", ".1f"),
    "AUROC": ("confidence_auroc", ".2f"),
}


def format_rows(summary: Mapping[str, Any]) -> list[list[str]]:
    """Return the header, and a row per strategy."""
    return [["strategy", "accuracy, %", "difference", *_COLUMNS]] + [
        [
            name,
            _format_estimate(figures, "accuracy", ".0f"),
            "" if name == summary["baseline"] else _format_estimate(figures, "paired_difference", "+.0f"),
            *("-" if figures[key] is None else format(figures[key], style) for key, style in _COLUMNS.values()),
        ]
        for name, figures in summary["strategies"].items()
    ]


def render_summary(summary: Mapping[str, Any]) -> Group:
    header, *rows = format_rows(summary)
    table = Table(*(Column(name, overflow="fold") for name in header), box=None, pad_edge=False, header_style="dim")
    for row in rows:
        table.add_row(*map(Text, row))
    notes = [
        Text(f"{name}, {kind} and counted as wrong: {', '.join(map(str, indices))}")
        for name, figures in summary["strategies"].items()
        for kind in ("unanswered", "failed")
        if (indices := figures[f"{kind}_indices"])
    ]
    return Group(table, Text(f"95% intervals; differences are paired with {summary['baseline']}.", style="dim"), *notes)


def _format_estimate(figures: Mapping[str, Any], key: str, style: str) -> str:
    bounds = " to ".join(format(100 * bound, style) for bound in figures[f"{key}_interval"] or ())
    return format(100 * figures[key], style) + (f" ({bounds})" if bounds else "")
