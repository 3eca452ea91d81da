"""Turns bound tools into the settings of a tree whose chains vote on one call."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from entro_graph.errors import InputError
from entro_graph.json_schema import describe_schema, relocate_schema

_REPLY_NAME = "answer_user"
_REQUIRED_CALL_INSTRUCTION = """Always reply with these three lines:
Known: what the conversation and the tool results have told you so far
Next: the one tool to call now
{marker} {"name": the tool, "arguments": an object}"""
_OPTIONAL_CALL_INSTRUCTION = """Do arithmetic and general knowledge yourself. Always reply with these four lines:
Goal: what the user asked for
Known: what the tool results and your own knowledge tell you so far
Missing: the one listed tool that the goal still needs and its input, or "nothing"
{marker} {"name": the tool, "arguments": an object}
If nothing is missing, the last line is: {marker} {"name": "REPLY_NAME"}"""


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
    lines = ["You can call these tools, and no others:"]
    for function in functions:
        parameters = {"type": "object", "properties": {}, **function.get("parameters", {})}
        lines.append(f"- {function['name']}: {function.get('description', '')} Arguments: {_describe(parameters)}")
        parameters = relocate_schema(parameters, f"/anyOf/{len(options)}/properties/arguments")
        options.append(_create_object_schema({"name": {"const": function["name"]}, "arguments": parameters}))
    lines.append("\nYou make one call at a time, and then see its result. Never guess a result.")
    if is_required:
        lines.append(_REQUIRED_CALL_INSTRUCTION)
    else:
        reply_name = _REPLY_NAME
        while any(function["name"] == reply_name for function in functions):
            reply_name += "_"
        options.append(_create_object_schema({"name": {"const": reply_name}}))
        lines.append(_OPTIONAL_CALL_INSTRUCTION.replace("REPLY_NAME", reply_name))
    return {
        "answer_type": "json",
        "answer_schema": {"anyOf": options},
        "answer_instruction": "\n".join(lines),
        "choices": None,
    }


def _describe(parameters: Mapping[str, Any]) -> str:
    """List the arguments by name, since a model that sees a whole schema copies its keywords into the call."""
    schema = json.loads(describe_schema(parameters))
    arguments = [
        f"{name}{'' if name in schema.get('required', ()) else ' (optional)'} {json.dumps(part, ensure_ascii=False)}"
        for name, part in schema["properties"].items()
    ]
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    return ("; ".join(arguments) or "none") + (f" with {json.dumps(definitions)}" if definitions else "")


def _create_object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
