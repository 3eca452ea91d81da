"""Answers from a fixed set: the caller's labels, lettered options in the question, or yes and no."""

import re
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from string import ascii_uppercase
from typing import override

from entro_graph.reasoning.answers.base import UNKNOWN, AnswerFormat, clean_value

_OPTION_PATTERN = re.compile(
    r"(?:(?<!\w)\(([A-Za-z])\)|(?<!\S)([A-Z])\)|(?:^|(?<=[?:] ))[ \t]*([A-Za-z])[.):])\s", re.MULTILINE
)
_INLINE_OPTION_PATTERN = re.compile(r"(?<!\S)([A-Z])\.\s")
_LETTER_PATTERN = re.compile(
    r"(?:(?i:option|choice|letter)\s+)?(?:[(\[]([A-Za-z])[)\]]|([a-z])(?:\)|\W*$)"
    r"|([B-HJ-Z])(?![\w'’-])|([AI])(?![\w'’-]| (?!because|since|as\b)[a-z]))"
)
_ALTERNATIVE_PATTERN = re.compile(r"\W*\b(?:or|and)\b")
_YES_NO_PATTERN = re.compile(
    r"\W*(?:(?:probably|likely|definitely|clearly|therefore)\W+)?"
    r"(?:(?P<no>(?:no(?! (?:doubt|one)\b)|false|nein)\b(?!-)|不|否)"
    r"|(?P<yes>(?:yes|true|ja)\b|是))(?!\s*(?:or|and|/)\s*no\b)",
    re.IGNORECASE,
)
_DECORATION = " \t\"'“”„‘’「」*.。:："


def find_lettered_options(question: str) -> dict[str, str]:
    """Return the options that a question lists as "(A) ...", "A) ..." or "A. ...", if it has at least two."""
    for pattern in (_OPTION_PATTERN, _INLINE_OPTION_PATTERN):
        matches: list[re.Match[str]] = []
        for match in pattern.finditer(question):
            letter = "".join(filter(None, match.groups())).upper()
            if letter == "A" and len(matches) < 2:
                matches = [match]
            elif letter == ascii_uppercase[len(matches) : len(matches) + 1]:
                matches.append(match)
        # In running text, "point A. ... point B. " is not a list, so it must follow the question.
        if len(matches) >= 2 and (pattern is _OPTION_PATTERN or "?" in question[: matches[0].start()]):
            ends = [*(match.start() for match in matches[1:]), len(question)]
            texts = [
                question[match.end() : end].strip().partition("\n")[0] for match, end in zip(matches, ends, strict=True)
            ]
            if not all(text.endswith("?") for text in texts[-1:]):
                return dict(zip(ascii_uppercase, texts, strict=False))
    return {}


class ChoiceFormat(AnswerFormat):
    @cached_property
    def _options(self) -> Mapping[str, str]:
        """Labels with their descriptions. Without any, each letter is a label."""
        if self.choices:
            return self.choices if isinstance(self.choices, Mapping) else dict.fromkeys(self.choices, "")
        return find_lettered_options(self.question) or dict.fromkeys(ascii_uppercase, "")

    @property
    @override
    def requires_answer(self) -> bool:
        return bool(self.choices)

    @override
    def describe_value(self) -> str:
        return "exactly one of these labels" if self.choices else "the letter of the correct option"

    @override
    def get_instruction(self) -> str:
        if not self.choices:
            return super().get_instruction()
        lines = [f"- {label}: {text}" if text else f"- {label}" for label, text in self._options.items()]
        return "\n".join([super().get_instruction().removesuffix(".") + ":", *lines, ""])

    @override
    def get_allowed_values(self) -> list[str]:
        labels = [label.strip() for label in self._options]
        return labels if self.choices else [*labels, *(f"({label})" for label in labels)]

    @override
    def is_abstention(self, answer: str) -> bool:
        return answer == UNKNOWN and UNKNOWN not in self._options

    @override
    def parse_value(self, value: str, reply: str) -> str | None:
        if self.choices:
            return self._match_whole_label(value) or self._match_leading_label(clean_value(value))
        value = clean_value(value).lstrip(_DECORATION)
        if (match := _LETTER_PATTERN.match(value)) and not _ALTERNATIVE_PATTERN.match(value, match.end()):
            letter = "".join(filter(None, match.groups())).upper()
            return letter if letter in self._options else None
        return self._match_description(value)

    @override
    def parse_unmarked(self, lines: list[str]) -> str | None:
        if self.choices:
            return self._match_whole_label(lines[-1])
        letters = set(re.findall(r"(?:\(|\b[Oo]ption )([A-Z])\b", lines[-1])) & self._options.keys()
        if len(letters) == 1:
            return str(letters.pop())
        return self.parse_value(lines[-1], "") if re.match(r"\W*[A-Z](?:[.):]|\W*$)", lines[-1]) else None

    @override
    def _abstain(self) -> str | None:
        # A classification has no documents that could lack the answer, so it must pick a label.
        return UNKNOWN if self.has_documents or not self.choices else None

    @override
    def _parse_or_abstain(self, value: str, reply: str) -> str | None:
        label = self._match_whole_label(value) if self.choices else None
        return label or super()._parse_or_abstain(value, reply)

    def _match_whole_label(self, value: str) -> str | None:
        """Try the exact spelling first, since labels may differ only in case or punctuation."""
        for spelling in (value, value.removesuffix("."), clean_value(value).strip(_DECORATION)):
            if label := next((label for label in self._options if label.strip() == spelling), None):
                return label
        labels = [label for label in self._options if _fold_text(label) == _fold_text(value)]
        return labels[0] if len(labels) == 1 else self._match_description(value)

    def _match_leading_label(self, value: str) -> str | None:
        """Accept a label that an explanation follows, but not one that is the start of another phrase."""
        folded = _fold_text(value).lstrip("([")
        for label in sorted(self._options, key=len, reverse=True):
            rest = folded.removeprefix(_fold_text(label))
            if rest != folded and re.match(
                r"""["”')\]]*(?:$|[.:;] |[。，]| [-–(]|,? (?:because|since|as|which)\b)""", rest
            ):
                return label
        return None

    def _match_description(self, value: str) -> str | None:
        labels = [label for label, text in self._options.items() if text and _fold_text(text) == _fold_text(value)]
        return labels[0] if len(labels) == 1 else None


class YesNoFormat(AnswerFormat):
    @override
    def describe_value(self) -> str:
        return "yes or no"

    @override
    def get_allowed_values(self) -> list[str]:
        return ["yes", "no", "Yes", "No"]

    @override
    def parse_value(self, value: str, reply: str) -> str | None:
        match = _YES_NO_PATTERN.match(clean_value(value))
        return match.lastgroup if match else None

    @override
    def parse_unmarked(self, lines: list[str]) -> str | None:
        for line in (lines[-1], lines[0]):
            text = re.sub(r"^(?:so|therefore|thus)\W+", "", clean_value(line), flags=re.IGNORECASE)
            # Without punctuation after it, "No" is a determiner: "No mammal lays eggs."
            if (match := _YES_NO_PATTERN.match(text)) and re.match(r"的?(?:$|[^\w\s])", text[match.end() :]):
                return match.lastgroup
        return None


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFKC", clean_value(text)).casefold().strip(_DECORATION)
