"""Converts the schemas that `with_structured_output` accepts, and parses the reply."""

from contextlib import suppress
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from langchain_core.exceptions import OutputParserException
from langchain_core.messages import AIMessage
from langchain_core.utils.function_calling import convert_to_json_schema
from langchain_core.utils.pydantic import is_basemodel_subclass
from pydantic import TypeAdapter
from typing_extensions import is_typeddict

_WRAPPER_KEYS = ("json_schema", "function", "schema", "parameters", "input_schema")  # OpenAI's and Anthropic's forms


def create_json_schema(schema: Any) -> dict[str, Any]:
    """LangChain's conversion drops arrays, unions, optional keys and recursive definitions."""
    if isinstance(schema, dict):
        key = next((key for key in _WRAPPER_KEYS if isinstance(schema.get(key), dict)), None)
        return create_json_schema(schema[key]) if key else schema
    if _is_version_1_model(schema):
        return dict(schema.schema())
    json_schema = TypeAdapter(schema).json_schema()
    if is_typeddict(schema) and "properties" in json_schema:
        for name, hint in get_type_hints(schema, include_extras=True).items():
            # LangChain's convention is Annotated[type, default, description].
            if get_origin(hint) is Annotated and isinstance(description := get_args(hint)[-1], str):
                json_schema["properties"][name].setdefault("description", description)
    return json_schema


def describe_for_tracing(schema: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError):
        return convert_to_json_schema(schema)
    return create_json_schema(schema)


def parse_structured_reply(schema: Any, message: AIMessage) -> Any:
    if not message.text:
        is_cut = message.response_metadata.get("finish_reason") == "length"
        cause = "a budget cut the values off; raise max_tokens or timeout" if is_cut else "none matched the schema"
        raise OutputParserException(f"No chain wrote a valid value: {cause}.", llm_output="")
    try:
        if _is_version_1_model(schema):
            return schema.parse_raw(message.text)
        return TypeAdapter(Any if isinstance(schema, dict) else schema).validate_json(message.text)
    except ValueError as error:
        raise OutputParserException(f"The winning value is invalid: {error}", llm_output=message.text) from error


def _is_version_1_model(schema: Any) -> bool:
    return isinstance(schema, type) and is_basemodel_subclass(schema) and not hasattr(schema, "model_json_schema")
