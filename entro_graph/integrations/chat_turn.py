"""The trees behind one reply of the chat model."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall

from entro_graph.errors import InputError
from entro_graph.integrations.replies import ReplyContents, create_reply, parse_tool_call
from entro_graph.integrations.tool_calls import create_call_settings, select_tools
from entro_graph.reasoning.answers.detection import has_several_questions, specifies_format
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.settings import ReasoningSettings


class ChatTurn:
    """With tools, one tree votes on the next call. If that is no call, a second tree votes on the answer."""

    def __init__(
        self,
        messages: Sequence[BaseMessage],
        settings: ReasoningSettings,
        tools: Sequence[Mapping[str, Any]],
        tool_choice: Any,
        response_format: Any,
        contents: ReplyContents,
    ) -> None:
        # Greedy chains are copies, whose agreement means nothing. A strategy's own greedy prompt is kept.
        if settings.temperature == 0 and get_strategy(settings).get_temperature(settings.override(temperature=1)):
            settings = settings.override(strategy="cot")
        answer_settings = _parse_response_format(response_format)
        if (
            settings.detects_answer_type
            and not answer_settings
            and _needs_whole_reply(messages, settings.system_prompt)
        ):
            answer_settings = {"answer_type": "open"}
        functions, is_required = select_tools(tools, tool_choice)
        self._pending = []
        if functions:
            self._pending.append(settings.override(**create_call_settings(functions, is_required=is_required)))
        if not (functions and is_required):
            self._pending.append(settings.override(**answer_settings))
        self._has_tools, self._contents = bool(functions), contents
        self._results: list[Mapping[str, Any]] = []
        self._call: ToolCall | None = None

    def get_next_context(self) -> ReasoningSettings | None:
        """Return the settings of the next tree, or None if the reply is complete."""
        return self._pending.pop(0) if self._pending else None

    def add_result(self, result: Mapping[str, Any]) -> None:
        if self._has_tools and not self._results:
            self._call = parse_tool_call(result)
            if self._call or result["answer"] is None:  # with no valid vote, an answer would guess a tool's result
                self._pending.clear()
        self._results.append(result)

    def create_message(self) -> AIMessage:
        return create_reply(self._results, self._call, self._contents)


def _needs_whole_reply(messages: Sequence[BaseMessage], system_prompt: str | None) -> bool:
    """A short answer would drop the format that a parser expects, or all but one part of the question."""
    question = next((message.text for message in reversed(messages) if message.type == "human"), "")
    instructions = [system_prompt or "", *(message.text for message in messages if message.type == "system")]
    return any(map(specifies_format, [question, *instructions])) or has_several_questions(question)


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
