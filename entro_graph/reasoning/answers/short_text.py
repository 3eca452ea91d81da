"""Short free-text answers, and which of them mean the same."""

import re
import unicodedata
from collections.abc import Sequence
from typing import override

from entro_graph.reasoning.answers.base import AnswerFormat, clean_value, get_first_sentence
from entro_graph.reasoning.answers.numbers import parse_exact_number
from entro_graph.reasoning.text import find_sentence_ends

# Before a name, these make it another entity: Virginia and West Virginia, Guinea and Equatorial Guinea.
_DISTINGUISHING_WORDS = frozenset(
    "no not non never anti ex former vice deputy assistant new old north south east west northern southern "  # noqa: SIM905
    "eastern western central upper lower great greater lesser little big equatorial papua french british dutch "
    "american holy united saint st san santa port fort lake mount first second third last next red white black "
    "blue green dark light high low very more less least most partly partially nicht kein keine neu".split()
)


class TextFormat(AnswerFormat):
    @override
    def describe_value(self) -> str:
        return "the answer in a few words"

    @override
    def parse_value(self, value: str, reply: str) -> str | None:
        text = get_first_sentence(clean_value(value)).strip()
        text = re.split(r",? (?:because|since) (?=\w+ \w+)", text)[0]
        if not re.search(r"\b(?:\w\.){2,}$", text):  # keep the last full stop of "U.S."
            text = text.rstrip(".。")
        if match := re.fullmatch(r"""["“„'「*]([^"“”]+?)\.?["”“'」*]""", text):
            text = match[1]
        return text if any(character.isalnum() for character in text) else None

    @override
    def parse_unmarked(self, lines: list[str]) -> str | None:
        line = lines[-1]
        start = max((end for end in find_sentence_ends(line, is_complete=True) if end < len(line)), default=0)
        return self.parse_value(line[start:], "")

    @override
    def canonicalize(self, answer: str) -> str:
        text = " ".join(unicodedata.normalize("NFKC", answer).casefold().split())
        if number := parse_exact_number(text):
            return number
        text = re.sub(r"(?<=[^\W\d])\.|[\"“”„]|!$", "", text.replace("’", "'"))
        return re.sub(r"^(?:the|an?|der|die|das) (?=\w)", "", text).strip() or answer

    @override
    def group_answers(self, answers: Sequence[str]) -> dict[str, str]:
        """Group equal canonical forms, and a name with its longer form if only one is a candidate."""
        if self.extractor:
            return super().group_answers(answers)
        keys = {answer: self.canonicalize(answer) for answer in answers}
        names = {key for answer, key in keys.items() if _is_proper_name(answer)}
        merged = {}
        for name in names:
            longer = sorted((other for other in names if _extends_name(other, name)), key=len)
            if longer and all(_extends_name(longer[-1], other) for other in longer[:-1]):
                merged[name] = longer[-1]
        return {answer: merged.get(key, key) for answer, key in keys.items()}


def _is_proper_name(answer: str) -> bool:
    words = re.sub(r"^the ", "", answer).split()
    particles = ("van", "von", "de", "da", "der")
    return all(
        word in particles or (word[0].isupper() and re.fullmatch(r"[^\W\d]+([-'’]\w+)*\.?", word)) for word in words
    )


def _extends_name(longer: str, name: str) -> bool:
    prefix = longer.removesuffix(f" {name}")
    return prefix != longer and not _DISTINGUISHING_WORDS & {*prefix.split()}
