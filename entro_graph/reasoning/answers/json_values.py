"""Answers that are JSON values of a schema."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, override

from entro_graph.json_schema import create_validator, describe_schema, forbid_unlisted_properties
from entro_graph.reasoning.answers.base import AnswerFormat

_MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True, kw_only=True)
class JsonFormat(AnswerFormat):
    """A chain's reasoning ends at the marker, and a step that the schema constrains writes the value."""

    can_abstain: ClassVar[bool] = False
    schema: Mapping[str, Any] = field(default_factory=dict)

    @override
    def describe_value(self) -> str:
        return f"a JSON value that matches this schema: {describe_schema(self.schema)}"

    @override
    def parse_value(self, value: str, reply: str) -> str | None:
        """Return the canonical JSON, or None if `value` does not match the schema."""
        try:
            parsed = json.loads(value, parse_float=_parse_float)
            canonical = json.dumps(parsed, ensure_ascii=False, sort_keys=True, allow_nan=False)
            canonical.encode()  # an escape can spell half of a surrogate pair
        except RecursionError, ValueError:
            return None
        return canonical if create_validator(self.schema).is_valid(parsed) else None

    @override
    def parse_unmarked(self, lines: list[str]) -> str | None:
        """Take a last line that is a whole valid value: written again under the constraint, it could change."""
        closed_format = replace(self, schema=forbid_unlisted_properties(self.schema))
        return closed_format.parse_value(lines[-1], "") if lines and lines[-1].startswith(("{", "[")) else None


def _parse_float(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < _MAX_EXACT_INTEGER else number
