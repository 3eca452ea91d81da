"""The output file: one record per input row, as JSON Lines or as a table."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from entro_graph.errors import InputError
from entro_graph.files.json_lines import JsonLinesFile
from entro_graph.files.rows import JSON_LINES_SUFFIXES, normalize_name

_RESULT_COLUMNS = ("answer", "confidence", "status", "error")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}
_FORMULA_PATTERN = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r\n]")
_NUMBER_PATTERN = re.compile(r"[+-]?\d+(?:[.,]\d+)*")


class OutputFile(Protocol):
    @property
    def path(self) -> Path: ...

    def read_records(self) -> Iterator[Mapping[str, Any]]:
        """Yield the complete records, and remove one that a killed run left incomplete."""

    def append_record(self, record: dict[str, Any]) -> None: ...

    def format_input(self, values: Any) -> Any:
        """Return a row's values as `read_records` gives them."""


class JsonLinesOutput(JsonLinesFile):
    def format_input(self, values: Any) -> Any:
        return values


def create_output_file(path: Path, input_columns: list[str], question_column: str) -> OutputFile:
    if path.suffix.lower() in JSON_LINES_SUFFIXES:
        return JsonLinesOutput(path)
    if path.suffix.lower() in _DELIMITERS:
        return TableFile(path, input_columns, question_column)
    raise InputError(f"The output file must end in .jsonl, .csv or .tsv, unlike {path.name!r}.")


class TableFile:
    def __init__(self, path: Path, input_columns: list[str], question_column: str) -> None:
        self.path, self._delimiter = path, _DELIMITERS[path.suffix.lower()]
        self._input_columns, self._question_column = input_columns, question_column
        prefix, taken_names = "", {*map(normalize_name, input_columns)}
        while any(prefix + name in taken_names for name in _RESULT_COLUMNS):
            prefix += "result_"
        self._header = [*input_columns, *(prefix + name for name in _RESULT_COLUMNS)]

    def read_records(self) -> Iterator[Mapping[str, Any]]:
        complete_size, lines, quote_count = 0, [], 0
        with self.path.open("a+b") as file:
            file.seek(0)
            for line in file:
                lines.append(line)
                quote_count += line.count(b'"')
                if line.endswith(b"\n") and quote_count % 2 == 0:  # else the line break is inside a cell
                    if complete_size:
                        cells = next(
                            csv.reader([b"".join(lines).decode(errors="replace")], delimiter=self._delimiter), []
                        )
                        error = {"error": cells[-1]} if cells and cells[-1] else {}
                        yield {"input": cells[: len(self._input_columns)], **error}
                    complete_size += sum(map(len, lines))
                    lines.clear()
            file.truncate(complete_size)
        if not complete_size:
            self._append_cells(
                map(_format_cell, self._header), prefix="\ufeff"
            )  # without the mark, Excel misreads UTF-8

    def append_record(self, record: dict[str, Any]) -> None:
        self._append_cells(
            [*self.format_input(record["input"]), *(_format_cell(record.get(name)) for name in _RESULT_COLUMNS)]
        )

    def format_input(self, values: Any) -> list[str]:
        values = values if isinstance(values, dict) else {self._question_column: values}
        return [_format_cell(values.get(name)) for name in self._input_columns]

    def _append_cells(self, cells: Iterable[str], prefix: str = "") -> None:
        buffer = io.StringIO()
        # All text is quoted, so that a spreadsheet that splits at semicolons finds no formula inside a cell.
        csv.writer(buffer, delimiter=self._delimiter, quoting=csv.QUOTE_ALL).writerow(cells)
        with self.path.open("ab") as file:
            file.write((prefix + buffer.getvalue()).encode())


def _format_cell(value: Any) -> str:
    text = "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = text.encode(errors="backslashreplace").decode()  # JSON input can hold half of a surrogate pair
    return f"'{text}" if _FORMULA_PATTERN.match(text) and not _NUMBER_PATTERN.fullmatch(text) else text
