"""Builds a chat model's message from the results of its trees."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import ToolCall, tool_call, tool_call_chunk

from entro_graph.reasoning.text import THINKING_END, THINKING_START, cut_at_stop
from entro_graph.reasoning.trace import get_winning_text
from entro_graph.reasoning.voting import BUDGET_REASONS

_BLOCK_FORMAT = {"output_version": "v1"}  # tells LangChain and other providers that the content holds standard blocks


class ReplyContents(NamedTuple):
    include_reasoning: bool
    include_trace: bool


def parse_tool_call(result: Mapping[str, Any]) -> ToolCall | None:
    call = json.loads(result["answer"] or "{}")
    if "arguments" not in call:
        return None
    return tool_call(name=call["name"], args=call["arguments"], id=f"call_{uuid.uuid4().hex[:24]}")


def create_reply(results: Sequence[Mapping[str, Any]], call: ToolCall | None, contents: ReplyContents) -> AIMessage:
    """The last of `results` gives the reply, and all of them count in the usage."""
    result = results[-1]
    trace = result["reasoning_trace"]
    reasoning, text = _split_reasoning(result)
    text = "" if call else cut_at_stop(text, trace["settings"]["stop"])
    blocks: list[Any] = (
        [{"type": "reasoning", "reasoning": reasoning}] if reasoning and contents.include_reasoning else []
    )
    blocks.append(dict(call) if call else {"type": "text", "text": text})
    input_tokens, output_tokens = (
        sum(item["reasoning_trace"]["usage"][name] for item in results) for name in ("input_tokens", "output_tokens")
    )
    has_cut_chain = any(chain["finish_reason"] in BUDGET_REASONS for chain in trace["chains"])
    is_cut = result["status"] == "truncated" or (has_cut_chain and not trace["votes"])
    finish_reason = "tool_calls" if call else "length" if is_cut else "stop"
    return AIMessage(
        blocks,
        tool_calls=[call] if call else [],
        usage_metadata=UsageMetadata(
            input_tokens=input_tokens, output_tokens=output_tokens, total_tokens=input_tokens + output_tokens
        ),
        response_metadata={
            "model_name": trace["model"],
            **_BLOCK_FORMAT,
            "finish_reason": finish_reason,
            "confidence": min(item["confidence"] for item in results),
            "status": result["status"],
            "seed": trace["settings"]["seed"],
        }
        | ({"reasoning_trace": trace} if contents.include_trace else {}),
    )


def _split_reasoning(result: Mapping[str, Any]) -> tuple[str, str]:
    """Return the reasoning and the text: the answer, or the visible reply if there is no answer."""
    trace, visible_text = result["reasoning_trace"], result["messages"][-1].text
    chain_text = get_winning_text(trace).strip().removeprefix(THINKING_START)
    answer_type = trace["settings"]["answer_type"]
    if answer_type == "json" or (answer_type != "open" and result["answer"] is not None):
        return chain_text.replace(THINKING_END, "").strip(), result["answer"] or ""
    thinking, end_tag, _ = chain_text.partition(THINKING_END)
    return thinking.strip() if end_tag or not visible_text else "", visible_text


def split_into_chunks(message: AIMessage) -> Iterator[AIMessageChunk]:
    """Yield each content block, and then the metadata."""
    for index, block in enumerate(message.content_blocks):
        calls = []
        content = {**block, "index": index}
        if block["type"] == "tool_call":
            arguments = json.dumps(block["args"], ensure_ascii=False)
            calls = [tool_call_chunk(name=block["name"], args=arguments, id=block["id"], index=index)]
            content = {**calls[0]}
        yield AIMessageChunk(content=[content], tool_call_chunks=calls, response_metadata=dict(_BLOCK_FORMAT))
    yield AIMessageChunk(
        content=[],
        usage_metadata=message.usage_metadata,
        response_metadata=message.response_metadata,
        chunk_position="last",
    )
