"""An evaluation directory: a manifest, and one appended line per result."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from entro_graph.errors import InputError, StateError
from entro_graph.schema import SCHEMA_VERSION, check_schema_version


class ResultStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._manifest_file, self._results_file = directory / "manifest.json", directory / "results.jsonl"

    def read_manifest(self) -> dict[str, Any] | None:
        if not self._manifest_file.exists():
            if self._results_file.exists() or (self.directory / "summary.json").exists():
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

    def read_records(self) -> Iterator[dict[str, Any]]:
        """Yield the stored results, and remove a last line that a killed run left incomplete."""
        with self._results_file.open("a+b") as file:
            file.seek(0)
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    file.truncate(file.tell() - len(line))
                    return
                try:
                    yield json.loads(line)
                except ValueError as error:
                    raise StateError(
                        f"{self._results_file}, line {number} is not JSON. Delete it to rerun it."
                    ) from error

    def append_record(self, record: dict[str, Any]) -> None:
        with self._results_file.open("a") as file:
            file.write(json.dumps(record) + "\n")
