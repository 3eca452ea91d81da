"""An append-only JSON Lines file that survives a killed writer."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from entro_graph.errors import StateError


@dataclass(frozen=True)
class JsonLinesFile:
    path: Path

    def read_records(self) -> Iterator[dict[str, Any]]:
        """Yield the stored records, and remove a last line that a killed run left incomplete."""
        with self.path.open("a+b") as file:
            file.seek(0)
            for number, line in enumerate(file, 1):
                if not line.endswith(b"\n"):
                    file.truncate(file.tell() - len(line))
                    return
                try:
                    yield json.loads(line)
                except ValueError as error:
                    raise StateError(
                        f"{self.path}, line {number} is not JSON. Delete it and the lines after it."
                    ) from error

    def append_record(self, record: dict[str, Any]) -> None:
        with self.path.open("ab") as file:
            file.write(json.dumps(record, ensure_ascii=False).encode(errors="backslashreplace") + b"\n")
