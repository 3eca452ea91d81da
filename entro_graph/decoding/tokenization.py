"""Renders conversations to token ids with a Hugging Face tokenizer."""

import inspect
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from jinja2 import TemplateError

from entro_graph.errors import InputError

_DATE_CALL_PATTERN = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_PROBE_TEXT = "entro-graph-probe"


class ChatTokenizer:
    def __init__(self, tokenizer: Any, model_eos_token_ids: Iterable[int | None] = ()) -> None:
        self._tokenizer = tokenizer
        self._backend = getattr(tokenizer, "backend_tokenizer", tokenizer)  # the wrapper is slow per token
        self._lock = threading.Lock()  # each encoding call reconfigures the shared back end
        self._newline_ids = self._encode_plain("\n")
        self._drops_system_role = _PROBE_TEXT not in self._render_probe(("system", _PROBE_TEXT), ("user", "?"))
        eos_token_ids = [*model_eos_token_ids, tokenizer.eos_token_id, self._find_end_of_turn_id()]
        self.eos_token_ids = frozenset(token_id for token_id in eos_token_ids if token_id is not None)

    def encode_prompt(
        self, messages: Sequence[Mapping[str, str]], template_kwargs: Mapping[str, Any], today: date
    ) -> list[int]:
        # These would reach the tokenizer, and could pad or truncate the prompt.
        parameters = inspect.signature(self._tokenizer.apply_chat_template).parameters
        if names := sorted(template_kwargs.keys() & parameters.keys() - {"tools", "documents"}):
            raise InputError(f"chat_template_kwargs holds {names[0]!r}, which is not a template variable.")
        with self._lock:
            if not self._tokenizer.chat_template:
                text = _render_transcript(messages)
                return list(self._tokenizer.encode(text, split_special_tokens=True, verbose=False))
            # Template variables cannot be functions, so the date is written into the template.
            template = _DATE_CALL_PATTERN.sub(
                lambda match: repr(today.strftime(match[2])), self._tokenizer.get_chat_template()
            )
            options = {
                **template_kwargs,
                "chat_template": template,
                "add_generation_prompt": True,
                "sanitize_control_tokens": True,
                "tokenize": True,
                "return_dict": False,
                "tokenizer_kwargs": {"verbose": False},
            }
            try:
                return list(self._tokenizer.apply_chat_template(self._merge_turns(messages), **options))
            except (TemplateError, ValueError) as error:
                raise InputError(f"The model's chat template rejects these messages: {error}") from error

    def encode(self, text: str) -> list[int]:
        # SentencePiece prepends a space to the start of a text, but not after a line break.
        anchored_ids = self._encode_plain("\n" + text)
        anchor_length = len(self._newline_ids)
        if anchored_ids[:anchor_length] == self._newline_ids:
            return anchored_ids[anchor_length:]
        return self._encode_plain(text)

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(token_ids), skip_special_tokens=False))

    def export_json(self) -> str:
        """Return the content of a tokenizer.json file, for libraries that read the vocabulary."""
        with self._lock:
            return str(self._backend.to_str())

    def _encode_plain(self, text: str) -> list[int]:
        with self._lock:
            return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _render_probe(self, *turns: tuple[str, str]) -> str:
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            return str(self._tokenizer.apply_chat_template(messages, tokenize=False))
        except (TemplateError, ValueError):
            return ""

    def _find_end_of_turn_id(self) -> int | None:
        """Return the token that closes an assistant turn, which some generation configs omit."""
        suffix = self._render_probe(("user", "?"), ("assistant", _PROBE_TEXT)).partition(_PROBE_TEXT)[2].strip()
        first_id = next(iter(self.encode(suffix)), None)
        token = self._tokenizer.added_tokens_decoder.get(first_id)
        return first_id if token and token.special else None

    def _merge_turns(self, messages: Sequence[Mapping[str, str]]) -> list[dict[str, str]]:
        """Make roles alternate, as many templates require, and keep a system message that one would lose."""
        merged: list[dict[str, str]] = []
        for message in messages:
            role = "user" if message["role"] == "system" and self._drops_system_role else message["role"]
            if merged and merged[-1]["role"] == role:
                merged[-1]["content"] += "\n\n" + message["content"]
            else:
                merged.append({"role": role, "content": message["content"]})
        return merged


def _render_transcript(messages: Sequence[Mapping[str, str]]) -> str:
    prefixes = {"system": "", "user": "Question: ", "assistant": "Solution:\n"}
    return "".join(f"{prefixes[message['role']]}{message['content']}\n\n" for message in messages) + "Solution:\n"
