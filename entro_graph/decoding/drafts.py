"""Proposes the next tokens from n-grams that a sequence, or another chain of its run, has already written.

A draft token is kept only if sampling yields the same token, so drafts never change the output.
"""

from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache

from entro_graph.decoding.sequence import TokenSequence

SOURCE_COUNT = 6  # of a run's latest sequences
_SOURCE_LENGTH = 512  # the part before that is mostly the shared prompt
_MATCH_LENGTHS = (2, 3, 5, 8)
_MAX_DRAFT_LENGTH = 4
_MIN_ACCEPTANCE = 0.3  # below this, a CPU spends more on the row than the token saves
_TOKEN_BYTES = array("I").itemsize


def propose_drafts(
    sources: Mapping[TokenSequence, Iterable[TokenSequence]], row_count: int, context_length: int
) -> None:
    """Give `row_count` rows to the draft tokens that are likeliest to be kept, over all keys of `sources`."""
    encode_source = cache(lambda source: array("I", source.token_ids[-_SOURCE_LENGTH:]).tobytes())
    drafts: dict[TokenSequence, list[int]] = {}
    candidates: list[tuple[float, TokenSequence]] = []
    for sequence, others in sources.items():
        sequence.proposed_ids = []
        if row_count <= 0 or sequence.step.request.constraint:
            continue
        texts = [array("I", sequence.token_ids).tobytes(), *map(encode_source, others)]
        match_length, drafts[sequence] = _find_continuation(texts)
        acceptance = 1.0
        for index in range(min(len(drafts[sequence]), context_length - len(sequence.token_ids) - 1)):
            # With SmolLM3-3B, a match of n tokens predicts the next one in about n of n + 2 cases.
            acceptance *= (match_length + index) / (match_length + index + 2)
            if acceptance >= _MIN_ACCEPTANCE:
                candidates.append((acceptance, sequence))
    candidates.sort(key=lambda candidate: -candidate[0])
    for sequence, length in Counter(sequence for _, sequence in candidates[:row_count]).items():
        sequence.proposed_ids = drafts[sequence][:length]


def _find_continuation(texts: list[bytes]) -> tuple[int, list[int]]:
    """Return the length of the longest suffix of `texts[0]` that recurs in `texts`, and the tokens after it."""
    best: tuple[int, list[int]] = 0, []
    for match_length in (length for length in _MATCH_LENGTHS if length * _TOKEN_BYTES <= len(texts[0])):
        suffix = texts[0][-match_length * _TOKEN_BYTES :]
        for text in texts:
            offset = text.rfind(suffix, 0, len(text) - _TOKEN_BYTES)
            if offset >= 0 and offset % _TOKEN_BYTES == 0:
                start = offset + len(suffix)
                best = match_length, array("I", text[start : start + _MAX_DRAFT_LENGTH * _TOKEN_BYTES]).tolist()
                break
        else:
            break
    return best
