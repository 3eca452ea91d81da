"""Locates the answer in a reply. Subclasses parse the value."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from pylatexenc.latex2text import LatexNodes2Text
from pylatexenc.latexwalker import get_default_latex_context_db

from entro_graph.reasoning.text import compile_marker, find_markers, find_sentence_ends, get_visible_reply
from entro_graph.settings import DEFAULT_MARKER

type AnswerExtractor = Callable[[str], str | None]
"""Takes a chain's reply, without its thinking block, and returns the key that it votes for."""

UNKNOWN = "unknown"

_LATEX_CONVERTER, _LATEX_CONTEXT = LatexNodes2Text(), get_default_latex_context_db()
logging.getLogger("pylatexenc").addHandler(logging.NullHandler())  # a model's malformed LaTeX is not worth a warning

_OTHER_MARKERS = re.compile(
    r"\banswer\**\s*(?:is\b|would be\b|should be\b|seems to be\b|(?=isn)|[:：])"
    r"|^\W*(?:A:|antwort:)|^#### (?=[-$\d])|答案?[:：]",
    re.IGNORECASE,
)
_BOX_PATTERN = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_NEXT_QUESTION_PATTERN = re.compile(r"\W*(?:question|problem|q)\s*\d*\s*:", re.IGNORECASE)
# The marker's words also start sentences that only say where the answer will come from.
_DEFERRAL_PATTERN = re.compile(
    r"(?:obtained|found|calculated|computed|determined|derived|given|based|located|contained) (?:by|in|from|on)\b"
    r"|in (?:the )?(?:\w+ )?(?:documents?|text|passage)\b|as follows|the following",
    re.IGNORECASE,
)
_CONDITION_PATTERN = re.compile(r"\W*(?:step \d+\W+)?if\b", re.IGNORECASE)
_MISSING = r"(?:stated|mentioned|specified|provided|given|available|known|found|included|listed)"
_ABSTENTION_PATTERN = re.compile(
    rf"\W*(?:(?:it is |that it is )?(?:unknown(?!\s+(?!because|since|as\b|based|from|in\b|given)\w)|not {_MISSING}\b"
    r"|not in the (?:documents?|text)|(?:i )?do(?:n['’]t| not) know|(?:can ?not|can['’]t) be determined"
    r"|not enough information|n/a\W*$|unbekannt)|未知|不知道|无法确定)",
    re.IGNORECASE,
)
_ABSTAINING_SENTENCE_PATTERN = re.compile(
    r"\b(?:documents?|text|passage|context)\b.{0,30}(?:\bnot|\bno|n['’]t) "
    r"(?:contain|mention|specify|state|say|provide|inc)"
    rf"|\b(?:is|are) (?:unknown|not {_MISSING})|\bno (?:information|mention)|(?:can ?not|can['’]t) (?:be )?determine"
    r"|\bi do(?:n['’]t| not) know",
    re.IGNORECASE,
)


@dataclass(frozen=True, kw_only=True)
class AnswerFormat(ABC):
    max_value_tokens: ClassVar[int] = 24  # for a forced value that `get_allowed_values` cannot list
    can_abstain: ClassVar[bool] = True

    marker: str = DEFAULT_MARKER
    question: str = ""
    choices: Sequence[str] | Mapping[str, str] | None = None
    has_documents: bool = False
    extractor: AnswerExtractor | None = None

    @abstractmethod
    def describe_value(self) -> str:
        """Name what follows the marker, for the prompt."""

    @abstractmethod
    def parse_value(self, value: str, reply: str) -> str | None:
        """Parse what follows a marker in `reply`."""

    @abstractmethod
    def parse_unmarked(self, lines: list[str]) -> str | None:
        """Find the answer in the non-empty lines of a complete reply with no marker."""

    def get_instruction(self) -> str:
        # A placeholder such as "X" would be copied by small models.
        return f'End with a line that starts with "{self.marker}", followed by {self.describe_value()}.'

    def get_allowed_values(self) -> list[str] | None:
        """Return the values that a forced answer chooses from, or None if they cannot be listed."""
        return None

    def canonicalize(self, answer: str) -> str:
        return answer

    def group_answers(self, answers: Sequence[str]) -> dict[str, str]:
        """Map each answer to the key that it votes for."""
        return {answer: answer for answer in answers}

    def is_abstention(self, answer: str) -> bool:
        return answer == UNKNOWN

    @property
    def requires_answer(self) -> bool:
        """Whether a chain that reaches EOS with no valid answer is forced to give one."""
        return False

    def extract_marked(self, text: str, *, is_complete: bool = False) -> str | None:
        """Return the answer of the last finished line with this format's marker and a value."""
        reply = get_visible_reply(text) or ""
        reply = reply if is_complete else reply.rpartition("\n")[0]
        pattern = compile_marker(self.marker)
        if self.extractor:
            return self._call_extractor(reply) if pattern.search(reply) else None
        return self._find_marked_answer(reply, pattern, is_final=False)

    def extract_final(self, text: str) -> str | None:
        """Return the answer of a reply that has reached EOS."""
        reply = get_visible_reply(text) or ""
        if not (lines := [line.strip() for line in reply.splitlines() if line.strip()]):
            return None
        if self.extractor:
            return self._call_extractor(reply)
        pattern = re.compile(f"{compile_marker(self.marker).pattern}|{_OTHER_MARKERS.pattern}", re.IGNORECASE)
        if (answer := self._find_marked_answer(reply, pattern, is_final=True)) is not None:
            return answer
        if _ABSTAINING_SENTENCE_PATTERN.search(lines[-1]) or _ABSTENTION_PATTERN.match(lines[-1]):
            return self._abstain()
        # A marker with an invalid value rules out guessing from the text around it.
        return None if find_markers(lines[-1], pattern) else self.parse_unmarked(lines)

    def _call_extractor(self, reply: str) -> str | None:
        answer = self.extractor(reply) if self.extractor else None
        return None if answer is None else str(answer)

    def _abstain(self) -> str | None:
        return UNKNOWN

    def _parse_or_abstain(self, value: str, reply: str) -> str | None:
        if _DEFERRAL_PATTERN.match(value):
            return None
        return self._abstain() if _ABSTENTION_PATTERN.match(value) else self.parse_value(value, reply)

    def _find_marked_answer(self, reply: str, pattern: re.Pattern[str], *, is_final: bool) -> str | None:
        answer = None
        lines = [line for line in reply.splitlines() if line.strip()]
        for index, line in enumerate(lines):
            if answer is not None and _NEXT_QUESTION_PATTERN.match(line):
                break
            if not is_final and _CONDITION_PATTERN.match(line):
                continue  # "If it is stated, the answer is yes" does not finish a chain
            values = [match[0] for match in _BOX_PATTERN.finditer(line)] if is_final else []
            for match in find_markers(line, pattern):
                value = line[match.end() :]
                values.append(value if value.strip(" :：*") else "".join(lines[index + 1 : index + 2]))
            for value in values:
                parsed = self._parse_or_abstain(value.strip(), reply)
                answer = answer if parsed is None else parsed
        return answer


def clean_value(value: str) -> str:
    """Remove LaTeX, Markdown emphasis and the punctuation that leads a value."""
    if box := _BOX_PATTERN.search(value):
        value = box[1]
    if re.search(r"\\[a-zA-Z$%(\[,!]|\{,\}", value):
        latex = re.sub(r"(?<!\\)([%&#])", r"\\\1", re.sub(r"(?<!\\)\$", "", value))
        latex = re.sub(r"(\d?)\s*\\[dt]?frac", r"\1 \\frac", latex).replace(r"\,", "")
        with suppress(AttributeError, IndexError, KeyError, TypeError, ValueError):  # raised for malformed macros
            value = _LATEX_CONVERTER.latex_to_text(latex, latex_context=_LATEX_CONTEXT)
    return re.sub(r"\*\*|`", "", value).lstrip(" \t\n:：").strip()


def get_first_sentence(text: str) -> str:
    return text[: next(find_sentence_ends(text, is_complete=True), len(text))]
