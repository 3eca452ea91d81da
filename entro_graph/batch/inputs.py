"""Finds the question in each row of a user's file."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from entro_graph.errors import InputError
from entro_graph.files import rows, tables
from entro_graph.files.rows import Row, normalize_name

_DEFAULT_COLUMN = "question"
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_MAX_LISTED_COLUMNS = 50


class QuestionFile:
    """Reads the file once when created, so that a fault in it is reported before any question is answered."""

    def __init__(self, path: Path, file: TextIO, question_column: str | None) -> None:
        self.column = normalize_name(question_column or _DEFAULT_COLUMN)
        self._file, self._suffix = file, path.suffix.lower()
        self._table = None
        self.columns: list[str] = []
        self.row_count = 0
        try:
            if self._suffix not in (".json", *rows.JSON_LINES_SUFFIXES):
                self._table = self._find_table(is_required=self._suffix in _TABLE_SUFFIXES or bool(question_column))
            self._scan_rows()
        except InputError as error:
            raise InputError(f"Cannot read {path}: {error}") from error
        with path.open("rb") as binary_file:
            self.digest = hashlib.file_digest(binary_file, "sha256").hexdigest()

    def read_rows(self) -> Iterator[Row]:
        if self._table:
            return self._table.read_rows()
        if self._suffix in rows.JSON_LINES_SUFFIXES:
            return rows.read_json_lines(self._file)
        return rows.read_json_items(self._file) if self._suffix == ".json" else rows.read_text_rows(self._file)

    def get_question(self, row: Row) -> str:
        if row.error:
            raise InputError(row.error)
        values = self._find_values(row.values)
        if len(values) != 1 or not isinstance(values[0], str):
            raise InputError(f"{row.location} needs one {self.column!r} that is a string.")
        if not (question := values[0].strip()):
            raise InputError(f"{row.location} has an empty question.")
        return question

    def _find_values(self, values: Any) -> list[Any]:
        if not isinstance(values, dict):
            return [values]
        return [value for name, value in values.items() if normalize_name(name) == self.column]

    def _find_table(self, *, is_required: bool) -> tables.Table | None:
        """A text file is a table only if it has a header with the question column, as a spreadsheet's export has."""
        table = tables.find_table(self._file, lambda names: self.column in names)
        if table and not self._find_values(dict.fromkeys(table.columns)):  # it is there twice
            raise self._create_column_error(table.columns)
        if table is None and is_required:
            columns = tables.guess_columns(self._file)
            raise self._create_column_error(columns) if columns else InputError("it is empty.")
        return table if table and (is_required or table.header_index == 0) else None

    def _scan_rows(self) -> None:
        names = dict.fromkeys(self._table.columns if self._table else ())
        has_question = False
        for row in self.read_rows():
            self.row_count += 1
            names |= dict.fromkeys(row.values if isinstance(row.values, dict) else [self.column])
            has_question |= not row.error and bool(self._find_values(row.values))
        self.columns = list(names)
        if not self.row_count:
            raise InputError("it holds no questions.")
        if not self._table and not has_question:
            if self.columns == [self.column]:
                raise InputError("no line is a JSON object or string. A JSON list belongs in a .json file.")
            raise self._create_column_error([name for name in names if name != self.column])

    def _create_column_error(self, columns: list[str]) -> InputError:
        listed = ", ".join(f"{name!r:.60}" for name in columns[:_MAX_LISTED_COLUMNS])
        return InputError(
            f"no single column is named {self.column!r}. Pass --question-column; the columns are: {listed}."
        )
