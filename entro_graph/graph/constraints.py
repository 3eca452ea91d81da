"""Restricts the tokens of a forced value to its answer type."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from entro_graph.decoding.protocol import TokenConstraint, Tokenizer

_NUMBER_PREFIX_PATTERN = re.compile(r" ?-?(?:(?:\d+|\d{1,3}(?:[.,]\d{3})+)(?:[.,/]\d*)?)?")


def get_terminator_ids(tokenizer: Tokenizer) -> list[int]:
    """Return the tokens with which a model ends a value."""
    encodings = [tokenizer.encode(text) for text in (".", "\n", ".\n")]
    return [*tokenizer.eos_token_ids, *(token_ids[0] for token_ids in encodings if len(token_ids) == 1)]


def create_value_constraint(values: Iterable[str], tokenizer: Tokenizer) -> TokenConstraint:
    """Allow exactly one of `values`. Where one is a prefix of another, a terminator selects the shorter."""
    encodings = [tokenizer.encode(f" {value}") for value in values]
    terminator_ids = get_terminator_ids(tokenizer)

    def get_allowed_ids(sampled_ids: Sequence[int]) -> list[int]:
        length = len(sampled_ids)
        candidates = [token_ids for token_ids in encodings if token_ids[:length] == sampled_ids]
        next_ids = sorted({token_ids[length] for token_ids in candidates if len(token_ids) > length})
        return [*next_ids, *terminator_ids] if next_ids and sampled_ids in candidates else next_ids

    return get_allowed_ids


def create_number_constraint(other_values: Iterable[str], tokenizer: Tokenizer) -> TokenConstraint:
    """Allow a number, or one of `other_values`."""
    get_other_ids = create_value_constraint(other_values, tokenizer)
    pieces, terminator_ids = _get_number_pieces(tokenizer), get_terminator_ids(tokenizer)

    def get_allowed_ids(sampled_ids: Sequence[int]) -> list[int]:
        text = "".join(pieces.get(token_id, "?") for token_id in sampled_ids)
        allowed_ids = [token_id for token_id, piece in pieces.items() if _NUMBER_PREFIX_PATTERN.fullmatch(text + piece)]
        can_end = allowed_ids and any(character.isdigit() for character in text)
        return [*allowed_ids, *(terminator_ids if can_end else ()), *(get_other_ids(sampled_ids) or ())]

    return get_allowed_ids


@lru_cache(maxsize=4)
def _get_number_pieces(tokenizer: Tokenizer) -> dict[int, str]:
    digits = [f"{number:0{width}}" for width in (1, 2, 3) for number in range(10**width)]
    texts = [" ", " -", "-", ".", ",", "/", *digits, *(f" {text}" for text in digits)]
    return {token_ids[0]: text for text in texts if len(token_ids := tokenizer.encode(text)) == 1}
