"""An evaluation directory: a manifest, one appended line per result, and the sample pool."""

import json
from pathlib import Path
from typing import Any

from entro_graph.errors import InputError, StateError
from entro_graph.evaluation.json_lines import JsonLinesFile
from entro_graph.schema import SCHEMA_VERSION, check_schema_version


class ResultStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.results = JsonLinesFile(directory / "results.jsonl")
        self.pool_file = JsonLinesFile(directory / "pool.jsonl")
        self._manifest_file = directory / "manifest.json"

    def read_manifest(self) -> dict[str, Any] | None:
        if not self._manifest_file.exists():
            if any(path.exists() for path in (self.results.path, self.pool_file.path, self.directory / "summary.json")):
                raise InputError(f"{self.directory} holds results with no manifest.json. Use another output directory.")
            return None
        try:
            manifest: dict[str, Any] = json.loads(self._manifest_file.read_bytes())
        except ValueError as error:
            raise StateError(f"{self._manifest_file} is not JSON: {error}") from error
        check_schema_version(manifest, str(self._manifest_file))
        return manifest

    def write_json(self, file_name: str, values: dict[str, Any]) -> None:
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            temporary_file = self.directory / f"{file_name}.tmp"
            temporary_file.write_text(json.dumps({"schema_version": SCHEMA_VERSION} | values, indent=2) + "\n")
            temporary_file.replace(self.directory / file_name)
        except OSError as error:
            raise InputError(f"Cannot write to {self.directory}: {error}") from error
