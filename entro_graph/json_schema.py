"""Checks and rewrites the JSON Schemas that describe structured answers."""

import json
from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import lru_cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jsonschema.protocols import Validator

_FORMAT_PATTERNS = {"date": "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ", "time": "hh:mm:ssZ"}


def create_validator(schema: Mapping[str, Any]) -> Validator:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    # The default registry would download any URL that a schema refers to.
    return Draft202012Validator(schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)


def validate_schema[Schema: Mapping[str, Any]](schema: Schema) -> Schema:
    _check_schema(json.dumps(schema))
    return schema


@lru_cache(maxsize=64)  # every node parses the settings
def _check_schema(schema_text: str) -> None:
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(schema_text)
    try:
        Draft202012Validator.check_schema(schema)
        resolver = Registry().resolver_with_root(DRAFT202012.create_resource(schema))
        for subschema in _walk_schemas(schema):
            resolver.lookup(subschema.get("$ref", "#"))
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.message:.200}") from None
    except Unresolvable as error:
        raise ValueError(f"$ref {error.ref!r} does not point into the schema") from None


def forbid_unlisted_properties(schema: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy in which objects take only their listed properties, so that a model invents none."""
    closed = deepcopy(dict(schema))
    subschemas = list(_walk_schemas(closed))
    # Where schemas combine, each lists only some of an object's properties.
    if not any(
        "allOf" in part or ("properties" in part and {"anyOf", "oneOf", "$ref"} & {*part}) for part in subschemas
    ):
        for part in subschemas:
            if "properties" in part and {*part.get("required", ())} <= {*part["properties"]}:
                part.setdefault("additionalProperties", False)
    return closed


def describe_schema(schema: Mapping[str, Any]) -> str:
    """Spell out formats, since a constraint turns a date written another way into a valid but wrong one."""
    described = deepcopy(dict(schema))
    for part in _walk_schemas(described):
        if part.get("format") in _FORMAT_PATTERNS:
            part["format"] = _FORMAT_PATTERNS[part["format"]]
    return json.dumps(described, ensure_ascii=False)


def relocate_schema(schema: Mapping[str, Any], pointer: str) -> dict[str, Any]:
    """Return a copy whose references hold when it stands at `pointer` inside another schema."""
    relocated = deepcopy({key: value for key, value in schema.items() if key not in ("$id", "$schema")})
    for part in _walk_schemas(relocated):
        if part.get("$ref", "").partition("/")[0] == "#":
            part["$ref"] = f"#{pointer}{part['$ref'][1:]}"
    return relocated


def _walk_schemas(schema: Any) -> Iterator[dict[str, Any]]:
    from referencing.jsonschema import DRAFT202012

    if isinstance(schema, dict):
        yield schema
        for subschema in DRAFT202012.subresources_of(schema):
            yield from _walk_schemas(subschema)
