"""Turns bound tools into the settings of a tree whose chains vote on one call."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from entro_graph.errors import InputError
from entro_graph.json_schema import relocate_schema

_REPLY_NAME = "answer_user"
_CALL_INSTRUCTION = (
    "\nYou make one call at a time, and then see its result. Never guess a result. "
    "Always reply with these three lines:\n"
    "Known: what the conversation and the tool results have told you so far\n"
    "Next: the one step to take now\n"
    '{marker} {"name": the tool, "arguments": an object}'
)


def select_tools(tools: Sequence[Mapping[str, Any]], tool_choice: Any) -> tuple[list[dict[str, Any]], bool]:
    """Return the functions that `tool_choice` allows, and whether a call is required."""
    functions = [tool["function"] for tool in tools]
    names = [function["name"] for function in functions]
    if isinstance(tool_choice, Mapping):
        tool_choice = tool_choice.get("function", tool_choice).get("name")
    if tool_choice in names:
        return [functions[names.index(tool_choice)]], True
    if tool_choice not in (None, False, True, "auto", "none", "any", "required"):
        raise InputError(f"tool_choice={tool_choice!r} is not auto, any, none or one of the tools {names}.")
    return [] if tool_choice == "none" else functions, tool_choice in (True, "any", "required")


def create_call_settings(functions: Sequence[Mapping[str, Any]], *, is_required: bool) -> dict[str, Any]:
    """A chain's answer is `{"name", "arguments"}`, or has no `arguments` if it calls no tool."""
    options: list[dict[str, Any]] = []
    lines = ["You can call these tools:"]
    for function in functions:
        parameters = {"type": "object", "properties": {}, **function.get("parameters", {})}
        lines.append(f"- {function['name']}: {function.get('description', '')} Arguments: {_describe(parameters)}")
        parameters = relocate_schema(parameters, f"/anyOf/{len(options)}/properties/arguments")
        options.append(_create_object_schema({"name": {"const": function["name"]}, "arguments": parameters}))
    if not is_required:
        reply_name = _REPLY_NAME
        while any(function["name"] == reply_name for function in functions):
            reply_name += "_"
        options.append(_create_object_schema({"name": {"const": reply_name}}))
        lines.append(f"- {reply_name}: Use it when no other tool is needed any more. It takes no arguments.")
    lines.append(_CALL_INSTRUCTION)
    return {
        "answer_type": "json",
        "answer_schema": {"anyOf": options},
        "answer_instruction": "\n".join(lines),
        "choices": None,
    }


def _describe(parameters: Mapping[str, Any]) -> str:
    return json.dumps({key: value for key, value in parameters.items() if key != "type"}, ensure_ascii=False)


def _create_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
