"""Streams the rows of a JSON, JSON Lines or plain text file."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from entro_graph.errors import InputError

MAX_LINE_CHARACTERS = 16_000_000
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")


@dataclass(frozen=True)
class Row:
    location: str
    values: Any  # a dict for a table, any value for JSON, a string for text and for a line that cannot be parsed
    error: str | None = None


def normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def open_text(path: Path) -> TextIO:
    try:
        return path.open(encoding="utf-8-sig", newline="")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_lines(file: TextIO) -> Iterator[str]:
    file.seek(0)
    try:
        while line := file.readline(MAX_LINE_CHARACTERS + 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(f"A line has more than {MAX_LINE_CHARACTERS} characters.")
            yield line
    except UnicodeDecodeError as error:
        raise InputError(
            f"The file is not UTF-8 text ({error}). Save it as UTF-8; in a spreadsheet, as CSV UTF-8."
        ) from error


def _parse_json(text: str) -> Any:
    # pandas writes NaN for a missing value. Neither it nor an overflow could be written back as JSON.
    return json.loads(
        text,
        parse_constant=lambda _: None,
        parse_float=lambda digits: number if math.isfinite(number := float(digits)) else digits,
    )


def read_text_rows(file: TextIO) -> Iterator[Row]:
    return (Row(f"line {number}", line.strip()) for number, line in enumerate(read_lines(file), 1) if line.strip())


def read_json_lines(file: TextIO) -> Iterator[Row]:
    for row in read_text_rows(file):
        try:
            yield Row(row.location, _parse_json(row.values))
        except RecursionError, ValueError:
            yield Row(row.location, row.values, f"{row.location} is not JSON.")


def read_json_items(file: TextIO) -> Iterator[Row]:
    """Read a list, or BIG-bench's object with `examples`. Unlike the other formats, it is read whole."""
    try:
        document = _parse_json("".join(read_lines(file)))
    except (RecursionError, json.JSONDecodeError) as error:
        raise InputError(f"The file is not one JSON document ({error}). Name JSON Lines files .jsonl.") from error
    items = document.get("examples") if isinstance(document, dict) else document
    return (Row(f"item {number}", item) for number, item in enumerate(items if isinstance(items, list) else [], 1))
