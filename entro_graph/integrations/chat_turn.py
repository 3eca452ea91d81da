"""The trees behind one reply of the chat model."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, ToolCall

from entro_graph.errors import InputError
from entro_graph.integrations.replies import create_reply, parse_tool_call
from entro_graph.integrations.tool_calls import create_call_settings, select_tools
from entro_graph.settings import ReasoningSettings


class ChatTurn:
    """With tools, one tree votes on the next call. If that is no call, a second tree votes on the answer."""

    def __init__(
        self, settings: ReasoningSettings, tools: Sequence[Mapping[str, Any]], tool_choice: Any, response_format: Any
    ) -> None:
        if settings.temperature == 0 and settings.strategy not in ("complex_cot", "self_talk"):
            settings = settings.override(strategy="cot")
        functions, is_required = select_tools(tools, tool_choice)
        self._pending = []
        if functions:
            self._pending.append(settings.override(**create_call_settings(functions, is_required=is_required)))
        if not (functions and is_required):
            self._pending.append(settings.override(**_parse_response_format(response_format)))
        self._has_tools = bool(functions)
        self._results: list[Mapping[str, Any]] = []
        self._call: ToolCall | None = None

    def get_next_context(self) -> ReasoningSettings | None:
        """Return the settings of the next tree, or None if the reply is complete."""
        return self._pending.pop(0) if self._pending and not self._call else None

    def add_result(self, result: Mapping[str, Any]) -> None:
        if self._has_tools and not self._results:
            self._call = parse_tool_call(result)
        self._results.append(result)

    def create_message(self, include_trace: bool) -> AIMessage:
        return create_reply(self._results, self._call, include_trace=include_trace)


def _parse_response_format(response_format: Any) -> dict[str, Any]:
    match response_format:
        case None | {"type": "text"}:
            return {}
        case {"type": "json_object"}:
            schema = {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            pass
        case _:
            raise InputError(f"response_format={response_format!r:.80} is not supported. Use with_structured_output.")
    return {"answer_type": "json", "answer_schema": schema, "choices": None}
