"""Finds the header and the delimiter of a table as people save it, and streams its rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from entro_graph.errors import InputError
from entro_graph.files.rows import MAX_LINE_CHARACTERS, Row, normalize_name, read_lines

_HEADER_SEARCH_ROWS = 100
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\0"

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))


@dataclass(frozen=True)
class Table:
    file: TextIO
    delimiter: str
    columns: list[str]
    header_index: int  # the rows above it are titles

    def read_rows(self) -> Iterator[Row]:
        for line_number, cells, error in islice(_read_cells(self.file, self.delimiter), self.header_index + 1, None):
            if not (error or "".join(cells).strip()):
                continue
            values = dict.fromkeys(self.columns, "") | dict(zip(self.columns, cells, strict=False))
            if "".join(extra_cells := cells[len(self.columns) :]).strip():
                error = f"line {line_number} has more cells than the header. Quote cells with {self.delimiter!r}."
                values[self.columns[-1]] = self.delimiter.join([values[self.columns[-1]], *extra_cells])
            yield Row(f"line {line_number}", values, error)


def find_table(file: TextIO, is_header: Callable[[set[str]], bool]) -> Table | None:
    """Return the table whose header satisfies `is_header`, which gets a row's normalised names."""
    candidates = []
    block_starts = []  # the candidates that follow an empty row
    for delimiter in _DELIMITERS:
        rows = dict(_read_first_rows(file, delimiter))
        for index, cells in rows.items():
            columns = _make_names_unique(cells)
            if is_header({*map(normalize_name, [*cells, *columns])}):
                candidates.append(Table(file, delimiter, columns, index))
                block_starts += candidates[-1:] if index - 1 not in rows else []
    # Under the wrong delimiter, a header is one cell or none that matches.
    candidates.sort(key=lambda table: (table.header_index, -len(table.columns)))
    if not candidates:
        return None
    table = candidates[0]
    if _count_names(table) == 1:  # it may be a title, above the real header
        nearby = (other for other in candidates if other.header_index <= table.header_index + 2)
        table = next((other for other in nearby if _count_names(other) > 1), table)
    for other in candidates:
        if _is_alternative_header(other, table, follows_empty_row=other in block_starts):
            raise InputError(
                f"rows {table.header_index + 1} and {other.header_index + 1} both look like a header. "
                "Delete the rows above the header, and the empty rows below it."
            )
    if len(table.columns) == 1:  # so a comma belongs to the text
        return Table(file, _NO_DELIMITER, table.columns, table.header_index)
    return table


def _is_alternative_header(other: Table, table: Table, *, follows_empty_row: bool) -> bool:
    """Return whether `table` may be a title that contains a column's name, and `other` the real header."""
    if other.header_index <= table.header_index or other.columns == table.columns or _count_names(other) < 2:
        return False
    if follows_empty_row and all(re.fullmatch(r"[^\W\d]+|column#\d+", name) for name in other.columns):
        return True
    is_wider = len(other.columns) > len(table.columns) > 1
    return is_wider and (follows_empty_row or other.header_index == table.header_index + 1)


def _count_names(table: Table) -> int:
    """Return 0 if a cell reads as a sentence, as in a row of data."""
    names = [name for name in table.columns if not name.startswith("column#")]
    return len(names) if all(re.fullmatch(r"[^?.!]{1,40}", name) for name in names) else 0


def guess_columns(file: TextIO) -> list[str]:
    """Return the likeliest header, for an error message: the first of the widest rows."""
    rows = (cells for delimiter in _DELIMITERS for _, cells in islice(_read_first_rows(file, delimiter), 5))
    return [cell.strip() for cell in max(rows, key=lambda cells: sum(map(bool, cells)), default=[]) if cell]


def _read_first_rows(file: TextIO, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    rows = islice(_read_cells(file, delimiter, is_lenient=True), _HEADER_SEARCH_ROWS)
    return ((index, cells) for index, (_, cells, _) in enumerate(rows) if any(cells))


def _read_cells(
    file: TextIO, delimiter: str, *, is_lenient: bool = False
) -> Iterator[tuple[int, list[str], str | None]]:
    """Yield each row's first line number, its cells and what is wrong with it."""
    lines: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in read_lines(file):
            lines.append(line)
            yield line

    reader = csv.reader(record_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        lines.clear()
        line_number = reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if (repaired := _parse_padded_cells(lines, delimiter)) is None:
                if len(lines) > 1 and not is_lenient:  # the rows in between would be lost
                    raise InputError(f"line {line_number} opens a quotation mark that no cell closes.") from error
                cells = _split_literally(lines[0], delimiter)  # such as: "Hamlet" was written by whom?
                is_paired = all(cell.count('"') % 2 == 0 for cell in cells)
                yield line_number, cells, None if is_paired else f"line {line_number} has an unpaired quotation mark."
                continue
            cells = repaired
        # Two stray quotation marks can enclose whole rows, and still be valid CSV.
        looks_like_rows = len(lines) > 1 and {line.count(delimiter) for line in lines} == {max(len(cells) - 1, 1)}
        if looks_like_rows and delimiter == "\t":  # many programs write tabs with no quoting
            for number, line in enumerate(lines, line_number):
                yield number, _split_literally(line, delimiter), None
        elif looks_like_rows and not is_lenient and all(line.partition(delimiter)[0].isdigit() for line in lines):
            raise InputError(f"line {line_number} opens a quotation mark that encloses the numbered rows after it.")
        else:
            yield line_number, [cell.replace("\r\n", "\n") for cell in cells], None


def _parse_padded_cells(lines: list[str], delimiter: str) -> list[str] | None:
    """Parse a row that has spaces after a closing quotation mark, or return None."""
    text = re.sub(rf'" +(?={re.escape(delimiter)}|\s*\z)', '"', "".join(lines))
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _split_literally(line: str, delimiter: str) -> list[str]:
    return [cell.lstrip(" ") for cell in line.rstrip("\r\n").split(delimiter)]


def _make_names_unique(cells: list[str]) -> list[str]:
    """Number the columns that have no name, or share one."""
    counts = Counter(map(normalize_name, cells))
    return [
        cell.strip() if cell.strip() and counts[normalize_name(cell)] == 1 else f"{cell.strip() or 'column'}#{number}"
        for number, cell in enumerate(cells, 1)
    ]
