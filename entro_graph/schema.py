"""The version of the stored formats: traces, checkpoints and settings files."""

from collections.abc import Mapping
from typing import Any

from entro_graph.errors import StateError

SCHEMA_VERSION = 1


def check_schema_version(data: Mapping[str, Any], description: str) -> None:
    version = data.get("schema_version", SCHEMA_VERSION)
    if not isinstance(version, int) or version > SCHEMA_VERSION:
        raise StateError(
            f"{description} has schema_version {version!r}, and this release reads up to {SCHEMA_VERSION}. "
            "Upgrade entro-graph."
        )
