"""Draws a growing tree and the vote in a terminal. Text from users and models is never interpreted."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console, ConsoleOptions, Group
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

_CONTROL_PATTERN = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_ACTION_STYLES = {"deepen": "green", "expand": "cyan", "stop": "red"}
_PHASE_LABELS = {"soft_stop": "soft stop", "conclusion": "forced", "value": "forced"}


def escape_controls(text: str) -> str:
    return _CONTROL_PATTERN.sub(lambda match: match[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))


class TreeView:
    """Collects the graph's custom stream events, and renders as the last rows that fit the screen."""

    def __init__(self) -> None:
        self._steps: dict[str, dict[str, Any]] = {}

    def add_event(self, event: Mapping[str, Any]) -> None:
        self._steps = self._steps | {event["id"]: {**self._steps.get(event["id"], {}), **event}}

    def create_table(self) -> Table:
        table = Table("step", "entropy", "variance", "action", "text", box=None, pad_edge=False, header_style="dim")
        for prefix, step in _walk_steps(self._steps):
            table.add_row(
                Text(prefix + step["id"].rpartition(":")[2], style="dim", no_wrap=True),
                "" if step["entropy"] is None else f"{step['entropy']:.3f}",
                "" if step["entropy_variance"] is None else f"{step['entropy_variance']:.4f}",
                _format_action(step),
                Text(escape_controls(" ".join(step["text"].split()))),
            )
        return table

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        for line in console.render_lines(self.create_table(), options.update(height=None), new_lines=True)[
            1 - console.height :
        ]:
            yield from line


def _walk_steps(steps: Mapping[str, dict[str, Any]]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the steps depth first, indented only where the tree splits."""
    children: dict[str | None, list[dict[str, Any]]] = {}
    for step in steps.values():
        children.setdefault(step["parent_id"], []).append(step)
    stack: list[tuple[str, str, dict[str, Any] | None]] = [("", "", None)]
    while stack:
        prefix, indent, parent = stack.pop()
        if parent:
            yield prefix, parent
        siblings = children.get(parent["id"] if parent else None, [])
        for step in reversed(siblings):
            if len(siblings) == 1:
                stack.append((indent, indent, step))
            else:
                is_last = step is siblings[-1]
                stack.append((indent + ("└ " if is_last else "├ "), indent + ("  " if is_last else "│ "), step))


def _format_action(step: Mapping[str, Any]) -> Text:
    if action := step.get("action"):
        recommended_action = step["recommended_action"]
        note = f" (not {recommended_action})" if recommended_action not in (None, action) else ""
        return Text.assemble((action, _ACTION_STYLES[action]), (note, "dim"))
    label = _PHASE_LABELS.get(step["phase"], "answer" if step.get("answer") is not None else "")
    return Text(label, style="yellow")


def render_result(result: Mapping[str, Any]) -> Group:
    trace, usage = result["reasoning_trace"], result["reasoning_trace"]["usage"]
    votes = Table("votes", "answer", box=None, pad_edge=False, header_style="dim")
    for answer, weight in trace["votes"].items():
        label = Text(escape_controls(" ".join(answer.split())))
        label.truncate(70, overflow="ellipsis")
        votes.add_row(f"{weight:.3g}", label)
    summary = (
        f"{result['status']}, confidence {result['confidence']:.2f}; {len(trace['chains'])} chains, "
        f"{usage['output_tokens']} tokens, {usage['elapsed_seconds']:.1f} s, seed {trace['settings']['seed']}"
    )
    answer_line = Text(
        f"Answer: {escape_controls(result['answer'])}" if result["answer"] else "No answer.", style="bold"
    )
    return Group(votes, Text(summary, style="dim"), answer_line)
