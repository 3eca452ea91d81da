"""Decides where a step ends, from the tokens emitted so far."""

import re
from dataclasses import dataclass

from entro_graph.reasoning.text import (
    compile_marker,
    ends_with_marker,
    find_markers,
    find_sentence_ends,
    get_visible_reply,
    has_stop_string,
)

MIN_STEP_TOKENS = 4
MIN_SENTENCE_STEP_TOKENS = 48  # a line is the natural step; sentences split only long paragraphs
_WORD_BOUNDARY_MARGIN = 8  # this close to the token limit, any position outside a number will do

_HEADING_PATTERN = re.compile(
    r"""\#{1,6}\s.*                 # Markdown heading
      | .*[:：][*_]*                 # introduces the next line
      | (\d+[.)]\s*)?\*\*[^*]+\*\*  # bold title
      | \W*(step\s*)?\d+[.)]\W*     # list marker
      | \W*step\s*\d+\W*
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True)
class StepBoundary:
    """The stopping criteria of one step."""

    preceding_text: str  # the chain before this step
    marker: str | None
    max_tokens: int
    only_at_answer: bool = False
    ends_at_marker: bool = False  # a constrained step writes the value
    stop: tuple[str, ...] = ()

    def __call__(self, text: str, token_count: int) -> bool:
        if self.ends_at_marker and self.marker and ends_with_marker(self.preceding_text + text, self.marker):
            return True
        if self.stop and has_stop_string(self.preceding_text + text, self.stop):
            return True
        is_line_end = text.rstrip(" \t").endswith("\n")
        is_sentence_end = token_count >= MIN_SENTENCE_STEP_TOKENS and not text[-1:].isalnum()
        is_near_limit = token_count > self.max_tokens - min(_WORD_BOUNDARY_MARGIN, self.max_tokens // 2)
        if not (is_line_end or is_sentence_end or is_near_limit):
            return False
        chain_text = self.preceding_text + text
        line = chain_text.rstrip().rpartition("\n")[2].strip()
        markers = find_markers(line, compile_marker(self.marker)) if self.marker else []
        if markers and get_visible_reply(chain_text) is not None:
            return is_line_end and bool(line[markers[-1].end() :].strip(" :*"))
        if self.only_at_answer or token_count < MIN_STEP_TOKENS:
            return False
        if is_near_limit and not re.search(r"[\d.,/-]$", text):
            return True
        if is_line_end:
            return _has_content(text) and not _HEADING_PATTERN.fullmatch(line) and not _is_in_formula(text)
        return len(line) in find_sentence_ends(line, is_complete=False)


def _has_content(text: str) -> bool:
    return any(character.isalnum() for character in text)


def _is_in_formula(text: str) -> bool:
    return text.count("\\[") > text.count("\\]") or text.count("$$") % 2 == 1
