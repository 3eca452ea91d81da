"""The options that commands share: the model, and one per settings field."""

import functools
import inspect
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from entro_graph.errors import SettingsError
from entro_graph.models.loading import Dtype, Quantization, load_model
from entro_graph.settings import DEFAULT_MODEL, Ablation, AnswerType, ReasoningSettings

if TYPE_CHECKING:
    from entro_graph.graph.compiled import ReasoningGraph

_MODEL_OPTIONS: dict[str, tuple[Any, Any, str]] = {
    "model": (str, DEFAULT_MODEL, "A hub name or a directory."),
    "device": (str, "auto", "auto, cpu, cuda, cuda:N or mps."),
    "dtype": (Dtype, "auto", "auto picks the fastest for the device."),
    "quantization": (Quantization, "auto", "auto picks int8 on a CPU if the model passes the parity check."),
    "base_url": (str | None, None, "Decode on this vLLM or llama.cpp server; set ENTRO_GRAPH_API_KEY for its key."),
    "trust_remote_code": (bool, False, "Run code from the model's repository."),
}
# Fields whose type the command line cannot express.
_OPTION_TYPES: dict[str, Any] = {
    "choices": list[str],
    "stop": list[str],
    "chat_template_kwargs": str,
    "answer_schema": str,
    "calibration": str,
    "prompt_date": str,
    "answer_type": AnswerType,
    "ablation": Ablation,
}
_JSON_OPTIONS = ("chat_template_kwargs", "answer_schema", "calibration")
_HELP_SUFFIXES = {"choices": " Repeat the option, or give JSON."} | dict.fromkeys(_JSON_OPTIONS, " A JSON object.")


@dataclass(frozen=True)
class RunOptions:
    settings: ReasoningSettings
    model_options: dict[str, Any]

    def create_graph(self) -> ReasoningGraph:
        from transformers.utils import logging

        from entro_graph.graph.builder import create_reasoning_graph

        logging.set_verbosity_error()
        logging.set_tqdm_hook(_hide_weight_progress)
        return create_reasoning_graph(load_model(**self.model_options), settings=self.settings)


def add_run_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the command's `options: RunOptions` parameter by the model and settings options."""
    parameters = [
        parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "options"
    ]
    own_names = {parameter.name for parameter in parameters}
    setting_names = [name for name in ReasoningSettings.model_fields if name not in own_names]
    parameters += [_create_parameter(name, *details) for name, details in _MODEL_OPTIONS.items()]
    parameters.append(_create_parameter("settings_file", Path | None, None, "A JSON object of settings."))
    for name in setting_names:
        field = ReasoningSettings.model_fields[name]
        option_type: Any = _OPTION_TYPES.get(name, field.annotation)
        default_note = "" if field.default_factory or field.default is None else f" Default: {field.default}."
        help_text = f"{field.description}{_HELP_SUFFIXES.get(name, '')}{default_note}"
        parameters.append(_create_parameter(name, option_type | None, None, help_text))

    @functools.wraps(command)
    def run_command(*, settings_file: Path | None, **arguments: Any) -> None:
        model_options = {name: arguments.pop(name) for name in _MODEL_OPTIONS}
        values = {
            name: _parse_option(name, value) for name in setting_names if (value := arguments.pop(name)) is not None
        }
        settings = ReasoningSettings.from_file(settings_file) if settings_file else ReasoningSettings()
        command(**arguments, options=RunOptions(settings.override(**values), model_options))

    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _create_parameter(name: str, annotation: Any, default: Any, help_text: str) -> inspect.Parameter:
    option = typer.Option(f"--{name.replace('_', '-')}", help=help_text)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[annotation, option]
    )


def _parse_option(name: str, value: Any) -> Any:
    if name == "choices" and len(value) == 1:
        if not value[0].startswith(("[", "{")):
            return [label.strip() for label in value[0].split(",")]  # a single label would be no choice
        value = value[0]
    elif name not in _JSON_OPTIONS:
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise SettingsError(f"--{name.replace('_', '-')} is not valid JSON: {error}") from error


def _hide_weight_progress(create_bar: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    # Download bars come from the hub client, and stay.
    return create_bar(*args, **kwargs | {"disable": True})
