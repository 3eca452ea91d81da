"""Finds sentence ends, thinking blocks and answer markers in a reply."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from entro_graph.settings import DEFAULT_MARKER

THINKING_START, THINKING_END = "<think>", "</think>"

_ABBREVIATIONS = frozenset(
    "mr mrs ms dr prof st mt jr sr vs etc approx inc ltd co corp no nr fig eq vol dept est lb lbs oz ft min max sec hr "  # noqa: SIM905
    "hrs jan feb mar apr aug sep sept oct nov dec bzw ca usw ggf inkl zzgl evtl vgl mio mrd".split()
)
_SENTENCE_END_PATTERN = re.compile(r"""[。！？]["”」』]?|[.!?]["”')*]*(?=\s|$)""")
_HYPOTHESIS_PATTERN = re.compile(r"\b(?:if|whether|suppose|assum(?:e|ing))(?: that)?(?: the)? $", re.IGNORECASE)
_LAST_WORD_PATTERN = re.compile(r"[^\W_]*$")


def find_sentence_ends(line: str, *, is_complete: bool) -> Iterator[int]:
    """Yield the index after each sentence of `line`.

    Unless the line `is_complete`, a full stop after a digit may be a decimal point, and is skipped.
    """
    for match in _SENTENCE_END_PATTERN.finditer(line):
        if match[0][0] == ".":
            before = line[max(match.start() - 12, 0) : match.start()]
            word = _LAST_WORD_PATTERN.search(before)[0]  # type: ignore[index]
            if word[-1:].isdigit():
                if not is_complete:
                    continue
            elif len(word) == 1 or word.lower() in _ABBREVIATIONS or before[-1:] in ("", " ", ".", "$"):
                continue
        yield match.end()


def get_visible_reply(text: str) -> str | None:
    """Return the text after the thinking block, or None while that block is open."""
    if not text.lstrip().startswith(THINKING_START):
        return text  # a tag anywhere else is ordinary text
    _, end_tag, reply = text.partition(THINKING_END)
    return reply if end_tag else None


@lru_cache(maxsize=64)
def compile_marker(marker: str) -> re.Pattern[str]:
    pattern = re.escape(marker)
    if marker == DEFAULT_MARKER:  # with the variants that models write when they are asked for it
        pattern = r"the (?:final |correct )?answer is|die antwort (?:ist|lautet)|答案[是为]"
    return re.compile(rf"(?<![a-z])(?:{pattern})(?:(?<![a-z])|(?![a-z]))", re.IGNORECASE)


def find_markers(line: str, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    """Return the markers in `line`, except in a hypothesis or a quotation, such as one from a document."""
    prefixes = ((match, line[: match.start()]) for match in pattern.finditer(line))
    return [
        match for match, prefix in prefixes if not _is_quoted(prefix) and not _HYPOTHESIS_PATTERN.search(prefix[-24:])
    ]


def _is_quoted(prefix: str) -> bool:
    quotes = [match.start() for match in re.finditer(r'(?<!\d)"|(?<=\d)"(?!\s)|[“”„]', prefix)]
    # A line that is quoted as a whole is the model copying the instruction's own quotation marks.
    return len(quotes) % 2 == 1 and bool(prefix[: quotes[-1]].strip())


def ends_with_marker(text: str, marker: str) -> bool:
    line = (get_visible_reply(text) or "").rpartition("\n")[2]
    return any(match.end() == len(line) for match in find_markers(line, compile_marker(marker)))


def cut_at_stop(text: str, stop: Sequence[str]) -> str:
    return text[: min((index for string in stop if (index := text.find(string)) >= 0), default=len(text))]


def get_open_reply(text: str, stop: Sequence[str]) -> str:
    """Return what a chain with no answer marker shows its reader."""
    return cut_at_stop((get_visible_reply(text) or "").lstrip(), stop).rstrip()


def has_stop_string(text: str, stop: Sequence[str]) -> bool:
    reply = (get_visible_reply(text) or "").lstrip()
    return any(string in reply for string in stop)
