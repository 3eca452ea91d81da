"""Ties a resumable run's results to the model, data and settings that produced them."""

import json
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from entro_graph.decoding.protocol import LoadedModel
from entro_graph.errors import InputError, StateError
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.reasoning.tree import derive_seed
from entro_graph.schema import SCHEMA_VERSION, check_schema_version
from entro_graph.settings import DEFAULT_STRATEGY, ReasoningSettings, parse_model


def write_json(path: Path, values: Mapping[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_file = path.with_name(f"{path.name}.tmp")
        temporary_file.write_text(json.dumps({"schema_version": SCHEMA_VERSION, **values}, indent=2) + "\n")
        temporary_file.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


def open_manifest(
    path: Path,
    graph: ReasoningGraph,
    source: Mapping[str, Any],
    result_files: list[Path],
    ignored_settings: set[str],
    earlier_sources: Iterable[Mapping[str, Any]] = (),
) -> dict[str, Any]:
    """Write the manifest, or check it against this run. Return the settings that it pins.

    The results of each of `earlier_sources` also hold for `source`.
    """
    model, settings = graph.preparer.model, graph.preparer.settings
    original, identity = _read_manifest(path, result_files), {**model.get_identity(), **source}
    stored = original and _migrate_manifest(original, identity, model)
    pinned = _pin_settings(settings, stored)
    values = settings.model_dump(mode="json", exclude=ignored_settings) | pinned
    if stored is None:
        write_json(path, identity | {"default_strategy": DEFAULT_STRATEGY, "settings": values})
        return pinned
    if not source.items() <= stored.items() and any(earlier.items() <= stored.items() for earlier in earlier_sources):
        stored |= source
    # Parsing fills in the defaults of settings that the stored manifest predates.
    stored_settings = parse_model(ReasoningSettings, stored["settings"]).model_dump(mode="json")
    differences = [name for name, value in identity.items() if stored.get(name) != value]
    differences += [
        f"{name} ({stored_settings[name]!r:.40})" for name, value in values.items() if stored_settings[name] != value
    ]
    if differences:
        raise InputError(
            f"{result_files[0]} holds results with another {', '.join(differences)}. Write to another path."
        )
    if stored != original:
        write_json(path, stored)
    return pinned


def _migrate_manifest(stored: dict[str, Any], identity: Mapping[str, Any], model: LoadedModel) -> dict[str, Any]:
    """Fill in the fields that an earlier release did not record."""
    defaults = {name: identity[name] for name in ("weights_digest", "answer_type") if name in identity}
    migrated = defaults | {"default_strategy": "entroduction"} | stored
    if migrated["weights_digest"] is None and not model.is_caller_object:  # null meant a model loaded by name
        migrated["weights_digest"] = model.weights_digest
    return migrated


def _pin_settings(settings: ReasoningSettings, stored: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the settings whose defaults could change between the start of a run and its resumption."""
    prompt_date = settings.prompt_date or (stored["settings"]["prompt_date"] if stored else date.today())
    pinned = {"seed": settings.seed or 0, "prompt_date": str(prompt_date)}
    strategy = stored and stored["settings"].get("strategy")
    if stored and "strategy" not in settings.model_fields_set and strategy == stored["default_strategy"]:
        return pinned | {"strategy": strategy}
    return pinned


def derive_question_seed(seed: int, question: str) -> int:
    """With one seed for a whole file, every question would explore at the same steps."""
    return derive_seed(seed, question) >> 32


def _read_manifest(path: Path, result_files: list[Path]) -> dict[str, Any] | None:
    if not (existing := [file for file in result_files if file.exists() and file.stat().st_size]):
        return None
    if not path.exists():
        raise InputError(f"{existing[0]} exists with no {path.name}, so it cannot be resumed. Write to another path.")
    try:
        manifest: dict[str, Any] = json.loads(path.read_bytes())
        check_schema_version(manifest, str(path))
        manifest["settings"]["prompt_date"]
    except StateError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise StateError(f"{path} is not a manifest: {error!r}") from error
    return manifest
