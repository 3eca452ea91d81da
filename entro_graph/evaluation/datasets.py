"""Reads labelled questions in the benchmarks' formats, or from a user's CSV or JSON Lines file."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from entro_graph.errors import InputError
from entro_graph.evaluation.downloads import NAMED_DATASETS, download_dataset
from entro_graph.files.rows import (
    JSON_LINES_SUFFIXES,
    Row,
    normalize_name,
    open_text,
    read_json_items,
    read_json_lines,
)
from entro_graph.files.tables import find_table
from entro_graph.reasoning.answers.choices import find_lettered_options
from entro_graph.reasoning.answers.numbers import parse_exact_number
from entro_graph.settings import AnswerType

_ANSWER_COLUMNS = ("expected", "expected_answer", "answer", "label")


@dataclass(frozen=True)
class Example:
    question: str
    expected: str
    answer_type: AnswerType = "text"


def read_dataset(source: str | Path) -> list[Example]:
    """Read a file, or one of `NAMED_DATASETS`. All examples get the answer type that fits every expected answer."""
    path = Path(source)
    if path.is_file():
        file, suffix = open_text(path), path.suffix.lower()
    elif source in NAMED_DATASETS:
        content, suffix = download_dataset(str(source))
        file = io.StringIO(content.decode())
    else:
        raise InputError(f"{source} is neither a file nor one of {', '.join(NAMED_DATASETS)}.")
    with file:
        try:
            examples = [_parse_row(row) for row in _read_rows(file, suffix)]
        except InputError as error:
            raise InputError(f"Cannot read {source}: {error}") from error
    if not examples:
        raise InputError(f"{source} holds no questions.")
    answer_type = _infer_answer_type(examples)
    return [replace(example, answer_type=answer_type) for example in examples]


def _read_rows(file: TextIO, suffix: str) -> Iterator[Row]:
    if suffix == ".json":
        return read_json_items(file)
    if suffix in JSON_LINES_SUFFIXES:
        return read_json_lines(file)
    if table := find_table(file, lambda names: "question" in names and not names.isdisjoint(_ANSWER_COLUMNS)):
        return table.read_rows()
    raise InputError(f"no header row has the column 'question' and one of {', '.join(_ANSWER_COLUMNS)}.")


def _parse_row(row: Row) -> Example:
    if row.error:
        raise InputError(row.error)
    try:
        return _parse_record(row.values)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{row.location}: needs a question, and one of {', '.join(_ANSWER_COLUMNS)}.") from error


def _parse_record(record: dict[str, Any]) -> Example:
    fields = {normalize_name(name): value for name, value in record.items()}
    if "answerkey" in fields:  # CommonsenseQA
        options = [f"({choice['label']}) {choice['text']}" for choice in fields["question"]["choices"]]
        return Example("\n".join([fields["question"]["stem"], *options]), fields["answerkey"])
    if scores := fields.get("target_scores"):  # StrategyQA
        return Example(fields["input"], max(scores, key=scores.get))
    question = fields["question"].replace("\r\n", "\n").strip()
    if "body" in fields and "equation" in fields:  # SVAMP, whose bodies often end mid-sentence
        question = f"{fields['body'].strip()} {question}"
    value = fields[next((name for name in _ANSWER_COLUMNS if name in fields), "expected")]
    expected = str(value).rpartition("\n#### ")[2].strip()  # GSM8K's answers end in that line
    if not question or not expected or not isinstance(value, (str, int, float)):
        raise ValueError("The question or the answer is empty.")
    return Example(question, expected)


def _infer_answer_type(examples: list[Example]) -> AnswerType:
    if all(parse_exact_number(example.expected.strip("$€£% \u00a0")) for example in examples):
        return "number"
    if all(example.expected.lower() in ("yes", "no", "true", "false") for example in examples):
        return "yes_no"
    is_lettered = all(example.expected.upper() in find_lettered_options(example.question) for example in examples)
    return "choice" if is_lettered else "text"
