"""Writes trees and evaluation reports as single pages that use no network."""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping
from hashlib import sha256
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any

from entro_graph.errors import InputError
from entro_graph.schema import check_schema_version

_STEP_FIELDS = ("id", "parent_id", "type", "text", "entropy", "entropy_variance", "mean_logprob")
_ACTION_FIELDS = ("recommended_action", "action", "score")


class TreePage:
    """The page of a result, or of its `reasoning_trace` alone. A notebook displays it."""

    def __init__(self, result: Mapping[str, Any]) -> None:
        self.html = _create_page("Reasoning tree", ["tree.js", "tree_page.js"], _select_tree_data(result))

    def write(self, path: Path | str) -> None:
        _write_page(Path(path), self.html)

    def _repr_html_(self) -> str:
        # The frame keeps the page's script and styles apart from the notebook's.
        attributes = 'sandbox="allow-scripts" title="Reasoning tree" width="100%" height="760" style="border: 0"'
        return f'<iframe {attributes} srcdoc="{escape(self.html)}"></iframe>'


def write_report(path: Path, summary: Mapping[str, Any], records: Iterable[Mapping[str, Any]]) -> None:
    questions: dict[int, dict[str, Any]] = {}
    for record in records:
        question = questions.setdefault(record["index"], {"index": record["index"], "results": {}})
        tree = _select_tree_data(record) if "reasoning_trace" in record else None
        question |= {"expected": record["expected"]} | ({"text": tree["question"]} if tree else {})
        question["results"][record["strategy"]] = {
            "tree": tree,
            **{name: record.get(name) for name in ("answer", "is_correct", "error")},
        }
    data = {**summary, "questions": [questions[index] for index in sorted(questions)]}
    _write_page(path, _create_page("Evaluation report", ["tree.js", "report.js"], data))


def _select_tree_data(result: Mapping[str, Any]) -> dict[str, Any]:
    """Keep what the page shows. Token ids would reveal a prompt's documents to whoever receives the page."""
    try:
        trace = result.get("reasoning_trace", result)
        check_schema_version(trace, "The trace")
        return {
            **{name: result.get(name) for name in ("answer", "confidence", "status")},
            **{name: trace[name] for name in ("question", "model", "chains", "usage", "winning_step_id")},
            "votes": list(trace["votes"].items()),  # JavaScript would reorder keys that are numbers
            "strategy": trace["settings"]["strategy"],
            "seed": str(trace["settings"]["seed"]),
            "steps": [
                {name: step[name] for name in _STEP_FIELDS}
                | {name: step[name] for name in _ACTION_FIELDS if step.get(name) is not None}
                | {"token_count": len(step["token_ids"])}
                for step in trace["steps"]
            ],
        }
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(
            f"This is not a finished result, a trace, or response_metadata with a reasoning_trace ({error!r})."
        ) from error


def _create_page(title: str, script_names: list[str], data: Mapping[str, Any]) -> str:
    style, *scripts = (
        files(__package__).joinpath("assets", name).read_text("utf-8") for name in ["page.css", "dom.js", *script_names]
    )
    script = "".join(scripts)
    style_hash, script_hash = (b64encode(sha256(text.encode()).digest()).decode() for text in (style, script))
    policy = f"default-src 'none'; style-src 'sha256-{style_hash}'; script-src 'sha256-{script_hash}'"
    data_text = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")  # so no text can close the element
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{title}</title><style>{style}</style></head><body><main></main>\n"
        f'<script type="application/json" id="data">{data_text}</script>\n<script>{script}</script></body></html>\n'
    )


def _write_page(path: Path, html: str) -> None:
    try:
        path.write_bytes(html.encode())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
