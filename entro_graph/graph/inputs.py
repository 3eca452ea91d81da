"""Validates a call's question, messages and documents, and reduces them to text."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, BaseMessage, ChatMessage, SystemMessage, ToolMessage, convert_to_messages

from entro_graph.errors import InputError
from entro_graph.settings import ReasoningSettings

MAX_INPUT_CHARACTERS = 4_000_000
_TEXT_KEYS = ("page_content", "text", "content")
_ATTRIBUTE_KEYS = ("title", "source")
_SKIPPED_BLOCK_TYPES = {"reasoning", "tool_call", "invalid_tool_call", "tool_call_chunk"}


class PromptTooLongError(InputError, ContextOverflowError):
    """The prompt leaves no room for a reply in the model's context window."""


def compute_digest(question: str) -> str:
    return hashlib.sha256(question.encode()).hexdigest()[:16]


def parse_messages(value: Any) -> list[BaseMessage]:
    try:
        return convert_to_messages(value if isinstance(value, list) else [value])
    except (KeyError, NotImplementedError, TypeError, ValueError) as error:
        raise InputError(f"messages is not a list of chat messages: {str(error).partition('\n')[0]}") from error


def validate_input(values: Any) -> list[BaseMessage]:
    """Reject a malformed input before a checkpointer stores it, and return its messages."""
    if not isinstance(values, Mapping):
        raise InputError(f'The input must be a dict such as {{"question": "..."}}, not {type(values).__name__}.')
    if not isinstance(values.get("question"), str | None):
        raise InputError(f"question must be a string, not {type(values['question']).__name__}.")
    messages = parse_messages(values.get("messages") or [])
    texts = [values.get("question") or "", *map(_get_message_text, messages)]
    texts += [text for document in parse_documents(values.get("documents")) or () for text in document.values()]
    if not (values.get("question") or "").strip() and not messages:
        raise InputError(f'The question is empty. Pass "question" or "messages"; the input has the keys {[*values]}.')
    if names := sorted(values.keys() & ReasoningSettings.model_fields.keys() - {"choices"}):
        raise InputError(f"{names[0]} is a setting, not an input. Pass it as context={{{names[0]!r}: ...}}.")
    if (character_count := sum(map(len, texts))) > MAX_INPUT_CHARACTERS:
        raise PromptTooLongError(
            f"The input has {character_count} characters, and the limit is {MAX_INPUT_CHARACTERS}. Shorten it."
        )
    try:
        "".join(texts).encode()
    except UnicodeEncodeError as error:
        raise InputError(
            "The input holds bytes that are not valid Unicode. Decode it with the right encoding."
        ) from error
    return messages


def resolve_turns(question: str | None, messages: Sequence[BaseMessage]) -> tuple[str, list[dict[str, str]]]:
    """Return the question, and the conversation that ends in a user turn."""
    turns: list[dict[str, str]] = []
    last_question = ""
    for message in messages:
        role, text = _get_role(message), _get_message_text(message)
        follows_user = bool(turns) and turns[-1]["role"] == "user"
        if role == "user" and not isinstance(message, ToolMessage):
            last_question = text
        # The reply to an earlier `question` has no user turn in the history, so it is not context.
        if follows_user or not (isinstance(message, AIMessage) and "question_digest" in message.response_metadata):
            turns.append({"role": role, "content": text})
    last_role = next((turn["role"] for turn in reversed(turns) if turn["role"] != "system"), None)

    if question and question.strip():
        # A parent graph passes its old `question` again on later turns.
        was_answered = any(
            message.response_metadata.get("question_digest") == compute_digest(question) for message in messages
        )
        if not (last_role == "user" and (was_answered or last_question == question)):
            return question, [*turns, {"role": "user", "content": question}]
    if last_role != "user":
        raise InputError("There is no question: messages must end with a user message or a tool result.")
    if not last_question.strip():
        raise InputError("The question is empty: the last user message has no text.")
    return last_question, turns


def parse_documents(documents: Any) -> list[dict[str, str]] | None:
    """Return each document as its `text` and optional `title` and `source`."""
    if documents is None:
        return None
    return [_parse_document(item) for item in (documents if isinstance(documents, (list, tuple)) else [documents])]


def _parse_document(document: Any) -> dict[str, str]:
    if isinstance(document, str):
        return {"text": document}
    if isinstance(document, Document):
        document = {"text": document.page_content, "metadata": document.metadata}
    if not isinstance(document, Mapping):
        raise InputError(f"A document must be a Document, a string or a dict, not {type(document).__name__}.")
    text = next((document[key] for key in _TEXT_KEYS if isinstance(document.get(key), str)), None)
    if text is None:  # a record, such as a database row
        return {"text": json.dumps(dict(document), ensure_ascii=False, default=str)}
    metadata = document.get("metadata")
    fields = {**(metadata if isinstance(metadata, Mapping) else {}), **document}
    return {"text": text} | {key: str(fields[key]) for key in _ATTRIBUTE_KEYS if fields.get(key)}


def _get_role(message: BaseMessage) -> str:
    if isinstance(message, ChatMessage) and message.role in ("system", "assistant"):
        return message.role
    if isinstance(message, SystemMessage):
        return "system"
    return "assistant" if isinstance(message, AIMessage) else "user"


def _get_message_text(message: BaseMessage) -> str:
    parts = []
    for block in message.content_blocks:
        if block["type"] in ("text", "text-plain") and "text" in block:
            parts.append(str(block.get("text")))
        elif block["type"] not in _SKIPPED_BLOCK_TYPES and not isinstance(message, AIMessage):
            kind = block["value"].get("type", "unknown") if block["type"] == "non_standard" else block["type"]
            raise InputError(f"A message holds {kind} content, and entro-graph reads only text. Remove that block.")
    # Tool traffic is written as text, since many chat templates drop it.
    if isinstance(message, AIMessage):
        calls = [{"name": call["name"], "arguments": call["args"]} for call in message.tool_calls]
        parts += [json.dumps(call, ensure_ascii=False, default=str) for call in calls]
    text = "\n".join(parts)
    return f"Result of {message.name or 'the tool'}: {text}" if isinstance(message, ToolMessage) else text
