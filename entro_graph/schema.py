"""The version of the stored formats: traces, checkpoints and settings files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from entro_graph.errors import InputError, StateError

SCHEMA_VERSION = 1


def check_schema_version(data: Mapping[str, Any], description: str) -> None:
    version = data.get("schema_version", SCHEMA_VERSION)
    if not isinstance(version, int) or version > SCHEMA_VERSION:
        raise StateError(
            f"{description} has schema_version {version!r}, and this release reads up to {SCHEMA_VERSION}. "
            "Upgrade entro-graph."
        )


def read_json_file(path: Path) -> dict[str, Any]:
    """Read a JSON object, checking and removing its `schema_version`."""
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} must hold a JSON object, not a {type(values).__name__}.")
    check_schema_version(values, str(path))
    return {name: value for name, value in values.items() if name != "schema_version"}
