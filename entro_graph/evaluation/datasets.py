"""Reads labelled questions in the benchmarks' formats, or from a user's CSV or JSON Lines file."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from entro_graph.errors import InputError
from entro_graph.evaluation.downloads import NAMED_DATASETS, download_dataset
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
    try:
        is_name = source in NAMED_DATASETS and not path.is_file()
        content, suffix = download_dataset(str(source)) if is_name else (path.read_bytes(), path.suffix.lower())
        records = list(_read_records(content.decode("utf-8-sig"), suffix))
    except OSError as error:
        raise InputError(
            f"Cannot read {source}: {error.strerror}. Pass a file or one of {', '.join(NAMED_DATASETS)}."
        ) from error
    except (ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {source}: {error}") from error
    examples = []
    for location, record in records:
        try:
            examples.append(_parse_record(record))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{source}, {location}: needs a question, and one of {', '.join(_ANSWER_COLUMNS)}."
            ) from error
    if not examples:
        raise InputError(f"{source} holds no questions.")
    answer_type = _infer_answer_type(examples)
    return [replace(example, answer_type=answer_type) for example in examples]


def _read_records(text: str, suffix: str) -> Iterator[tuple[str, Any]]:
    if suffix == ".json":
        document = json.loads(text)
        items = document.get("examples") if isinstance(document, dict) else document
        yield from ((f"item {number}", item) for number, item in enumerate(items if isinstance(items, list) else [], 1))
    elif suffix in (".jsonl", ".ndjson"):
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            try:
                yield from [(f"line {number}", json.loads(line))] if line.strip() else []
            except ValueError as error:
                raise ValueError(f"line {number} is not JSON.") from error
    else:
        yield from _read_table(text)


def _read_table(text: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Use the delimiter under which a row names both columns; rows above that header are titles."""
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        headers = ([_normalize_name(cell) for cell in row] for row in rows)
        if header := next((names for names in headers if "question" in names and {*names} & {*_ANSWER_COLUMNS}), None):
            for row in rows:
                if "".join(row[len(header) :]).strip():
                    raise ValueError(
                        f"line {rows.line_num} has more cells than the header. Quote cells with {delimiter!r}."
                    )
                if "".join(row).strip():
                    yield f"line {rows.line_num}", dict(zip(header, row, strict=False))
            return
    raise ValueError(f"no header row has the column 'question' and one of {', '.join(_ANSWER_COLUMNS)}.")


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def _parse_record(record: dict[str, Any]) -> Example:
    fields = {_normalize_name(name): value for name, value in record.items()}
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
