"""Restricts the tokens of a value to a JSON Schema, with llguidance."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np
from llguidance import LLMatcher, LLTokenizer

from entro_graph.decoding.protocol import TokenConstraint, Tokenizer
from entro_graph.errors import SettingsError
from entro_graph.json_schema import forbid_unlisted_properties

# Keywords that llguidance lacks are left to the validation that precedes the vote.
_COMPILE_OPTIONS = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


def create_json_constraint(schema: Mapping[str, Any], tokenizer: Tokenizer) -> TokenConstraint | None:
    """Return None for a tokenizer that cannot describe its vocabulary; the value is then only validated."""
    if not hasattr(tokenizer, "export_json"):
        return None
    matcher, consumed_ids = _compile_matcher(json.dumps(schema), tokenizer).deep_copy(), list[int]()

    def get_allowed_ids(sampled_ids: Sequence[int]) -> Sequence[int]:
        if consumed_ids != sampled_ids[: len(consumed_ids)]:
            matcher.reset()
            consumed_ids.clear()
        matcher.consume_tokens(list(sampled_ids[len(consumed_ids) :]))
        consumed_ids[:] = sampled_ids
        if matcher.is_stopped():
            return []
        # An array, since a list of most of the vocabulary would take longer than a GPU's forward pass.
        return cast("Sequence[int]", np.flatnonzero(np.frombuffer(matcher.compute_logit_bias(), np.uint8)))

    return get_allowed_ids


@lru_cache(maxsize=64)
def _compile_matcher(schema_text: str, tokenizer: Any) -> LLMatcher:
    schema = forbid_unlisted_properties(json.loads(schema_text)) | {"x-guidance": _COMPILE_OPTIONS}
    grammar = LLMatcher.grammar_from_lark(f'start: " "? value\nvalue: %json {json.dumps(schema)}')
    matcher = LLMatcher(_load_vocabulary(tokenizer), grammar, log_level=0)
    if matcher.is_error():
        raise SettingsError(f"No value can be written for answer_schema: {matcher.get_error().splitlines()[0]:.300}")
    return matcher


@lru_cache(maxsize=4)
def _load_vocabulary(tokenizer: Any) -> LLTokenizer:
    return LLTokenizer(tokenizer.export_json(), eos_token=sorted(tokenizer.eos_token_ids))
