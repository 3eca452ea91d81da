"""`create_reasoning_tool`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langchain_core.tools import StructuredTool, ToolException
from pydantic import BaseModel, Field

from entro_graph.errors import InputError
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.integrations.nesting import hide_inner_messages, parse_overrides
from entro_graph.settings import ReasoningSettings

_DESCRIPTION = (
    "Solves a question that takes several steps of reasoning, such as a word problem or a logic puzzle. "
    "Returns the answer and a confidence from 0 to 1."
)


class ReasoningToolInput(BaseModel):
    question: str = Field(description="The whole question, with every fact that it needs.")


def create_reasoning_tool(
    graph: ReasoningGraph,
    *,
    name: str = "reason",
    description: str = _DESCRIPTION,
    settings: ReasoningSettings | Mapping[str, Any] | None = None,
) -> StructuredTool:
    """Return a tool whose content is the answer and its confidence, and whose artifact is the trace."""
    context = parse_overrides(graph, settings)
    graph = graph.copy({"checkpointer": False})  # keeps no history, and stores no tree in an agent's checkpoints

    def answer_question(question: str) -> tuple[str, dict[str, Any]]:
        with _report_input_errors():
            return _create_output(graph.invoke({"question": question}, hide_inner_messages(), context=context))

    async def aanswer_question(question: str) -> tuple[str, dict[str, Any]]:
        with _report_input_errors():
            return _create_output(await graph.ainvoke({"question": question}, hide_inner_messages(), context=context))

    return StructuredTool(
        name=name,
        description=description,
        args_schema=ReasoningToolInput,
        func=answer_question,
        coroutine=aanswer_question,
        response_format="content_and_artifact",
        handle_tool_error=True,
    )


@contextmanager
def _report_input_errors() -> Iterator[None]:
    """Return an empty or overlong question to the calling model, which can correct it."""
    try:
        yield
    except InputError as error:
        raise ToolException(str(error)) from error


def _create_output(result: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    if result["answer"] is None:
        return "No answer was found.", result["reasoning_trace"]
    note = "" if result["status"] == "answered" else f" ({result['status']})"
    return f"Answer: {result['answer']}\nConfidence: {result['confidence']:.2f}{note}", result["reasoning_trace"]
