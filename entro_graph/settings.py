"""The settings of a reasoning run, and the operator's limits on them."""

import datetime
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError, model_validator

from entro_graph.errors import SettingsError
from entro_graph.json_schema import validate_schema
from entro_graph.schema import read_json_file

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"
DEFAULT_STRATEGY = "adaptive"
DEFAULT_MARKER = "The answer is"
TEMPLATE_DEFAULTS: dict[str, JsonValue] = {"enable_thinking": False}
MAX_CHAINS = 1024
MAX_CHOICES = 1000
# `register_strategy` adds to this, so that a wrong name fails before a model is loaded.
strategy_names = {
    "entroduction", "cot", "self_consistency", "adaptive_consistency", "deepconf", "complex_cot", "self_talk",
    "tree_of_thoughts", "adaptive",
}  # fmt: skip

_VOTE_FIELDS = {
    "strategy", "min_chains", "max_chains", "temperature", "top_p", "top_k", "epsilon", "soft_stop_steps", "ablation",
    "keep_fraction", "effort", "system_prompt", "answer_instruction", "answer_marker",
}  # fmt: skip

Ablation = Literal["none", "no_adjustment", "entropy_only", "variance_only", "no_expand", "random"]
Effort = Literal["low", "medium", "high"]
AnswerType = Literal["auto", "number", "choice", "yes_no", "text", "json", "open"]


def _validate_strategy(name: str) -> str:
    if name not in strategy_names:
        raise ValueError(f"unknown strategy {name!r}; use one of {', '.join(sorted(strategy_names))}")
    return name


def _validate_choices[Choices: list[str] | dict[str, str]](choices: Choices) -> Choices:
    if not 1 <= len(choices) <= MAX_CHOICES:
        raise ValueError(f"give 1 to {MAX_CHOICES} labels, not {len(choices)}")
    if invalid_labels := [label for label in choices if len(label.strip().splitlines()) != 1]:
        raise ValueError(f"each label must be one non-empty line, unlike {invalid_labels[0]!r}")
    if len({label.strip() for label in choices}) < len(choices):
        raise ValueError("each label must appear once")
    return choices


class Calibration(BaseModel):
    """Maps the chains' agreement to the probability that the answer is right."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    slope: float = Field(gt=0)
    intercept: float
    fitted_for: dict[str, JsonValue]

    def apply(self, agreement: float) -> float:
        return (1 + math.tanh((self.slope * agreement + self.intercept) / 2)) / 2  # the logistic function

    def validate_vote(self, actual: Mapping[str, Any]) -> None:
        """Raise unless `actual` describes the vote that this was fitted for."""
        # A stored calibration may predate `strategy_revision`.
        expected = self.fitted_for | {"strategy_revision": self.fitted_for.get("strategy_revision", 1)}
        for name, value in expected.items():
            if name == "weights_digest" and None in (value, actual[name]):
                continue  # a server's weights are unknown
            if name == "chat_template_kwargs" and isinstance(value, dict):
                value = TEMPLATE_DEFAULTS | value
            if actual.get(name) != value:
                raise SettingsError(
                    f"The calibration was fitted for {name}={value!r}, not {actual.get(name)!r}. Calibrate again."
                )


class ReasoningSettings(BaseModel):
    """How a tree is grown and how its chains vote."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    strategy: Annotated[str, AfterValidator(_validate_strategy)] = Field(
        default=DEFAULT_STRATEGY,
        description="adaptive, entroduction, cot, self_consistency, another baseline or a registered name.",
    )
    effort: Effort = Field(default="medium", description="How many tokens adaptive spends on a safer vote.")
    epsilon: float = Field(
        default=0.25, ge=0, le=1, description="Probability of taking an action other than the recommended one."
    )
    soft_stop_steps: int = Field(
        default=2, ge=0, description="Steps that a chain adds after a stop, before its answer is forced."
    )
    ablation: Ablation = Field(default="none", description="Removes a part of entroduction, to measure that part.")
    expand_rate: float = Field(default=1 / 3, ge=0, le=1, description="How often ablation 'random' expands.")
    stop_rate: float = Field(default=1 / 3, ge=0, le=1, description="How often ablation 'random' stops.")
    keep_fraction: float = Field(default=0.9, gt=0, le=1, description="The share of chains that vote in deepconf.")
    temperature: float = Field(default=0.7, ge=0, le=100, description="Sampling temperature; 0 is greedy.")
    top_p: float = Field(default=1.0, gt=0, le=1, description="Nucleus sampling mass; 1 turns it off.")
    top_k: int = Field(default=0, ge=0, description="Sample among this many tokens; 0 turns it off.")
    seed: int | None = Field(default=None, description="Random seed; generated and recorded in the trace if unset.")
    max_chains: int = Field(
        default=16, ge=1, le=MAX_CHAINS, description="Upper bound on chains, and the width of self_consistency."
    )
    min_chains: int = Field(
        default_factory=lambda values: min(4, values.get("max_chains", 4)),
        ge=1,
        description="Independent chains that a tree starts with; by default 4, or max_chains if that is lower.",
    )
    max_depth: int = Field(
        default=32, ge=1, description="Steps in a chain before its answer is forced; 512 by default when thinking."
    )
    max_step_tokens: int = Field(default=128, ge=4, description="Upper bound on the tokens of a reasoning step.")
    max_total_tokens: int | None = Field(
        default=None,
        ge=1,
        description="Token budget of the tree; by default max_chains times 512, or 4096 for thinking and open replies.",
    )
    max_chain_tokens: int | None = Field(
        default=None, ge=1, description="Upper bound on a chain's tokens, though there is always room for an answer."
    )
    max_time: float | None = Field(default=None, gt=0, description="Seconds after which answers are forced.")
    answer_type: AnswerType = Field(default="auto", description="The kind of answer; auto picks it from the question.")
    choices: Annotated[list[str] | dict[str, str], AfterValidator(_validate_choices)] | None = Field(
        default=None, description="The labels to choose from, or a mapping from label to description."
    )
    answer_schema: Annotated[dict[str, JsonValue], AfterValidator(validate_schema)] | None = Field(
        default=None, description="A JSON Schema; the answer is then a JSON value that matches it."
    )
    answer_instruction: str | None = Field(
        default=None, description="Replaces the built-in instructions; {marker} stands for the answer marker."
    )
    stop: list[Annotated[str, Field(min_length=1)]] = Field(
        default_factory=list, max_length=64, description="An open reply ends before the first of these strings."
    )
    min_confidence: float = Field(default=0.0, ge=0, le=1, description="Below this, the status is low_confidence.")
    calibration: Calibration | None = Field(
        default=None, description="Turns the confidence into a probability; `entro-graph calibrate` writes it."
    )
    answer_marker: str = Field(
        default=DEFAULT_MARKER, pattern=r"^\S([^\n]*\S)?$", description="The text that starts a chain's last line."
    )
    system_prompt: str | None = Field(default=None, description="Text that precedes the built-in instructions.")
    chat_template_kwargs: dict[str, JsonValue] = Field(
        default_factory=dict, description="Variables for the chat template; enable_thinking is false unless set."
    )
    prompt_date: datetime.date | None = Field(
        default=None, description="The date that the chat template sees; today if unset."
    )
    include_token_data: bool = Field(
        default=False, description="Record each token's logit, log-probability and entropy in the trace."
    )

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.min_chains > self.max_chains:
            raise ValueError(f"min_chains={self.min_chains} exceeds max_chains={self.max_chains}; raise max_chains")
        if self.expand_rate + self.stop_rate > 1:
            raise ValueError(f"expand_rate={self.expand_rate} and stop_rate={self.stop_rate} add up to more than 1")
        if self.choices and self.answer_type not in ("auto", "choice"):
            raise ValueError(f"choices needs answer_type 'auto' or 'choice', not {self.answer_type!r}")
        if self.answer_schema is not None and (self.choices or self.answer_type not in ("auto", "json")):
            raise ValueError("answer_schema needs answer_type 'auto' or 'json', and no choices")
        return self

    @classmethod
    def from_file(cls, path: Path | str) -> ReasoningSettings:
        """Read a JSON object of settings, such as `entro-graph calibrate` writes."""
        settings = parse_model(ReasoningSettings, read_json_file(Path(path)))
        # A calibrated file may predate the current default strategy.
        if settings.calibration and "strategy" not in settings.model_fields_set:
            return settings.override(strategy=settings.calibration.fitted_for.get("strategy", DEFAULT_STRATEGY))
        return settings

    @property
    def detects_answer_type(self) -> bool:
        return self.implied_answer_type == "auto"

    @property
    def implied_answer_type(self) -> AnswerType:
        return "choice" if self.choices else self.answer_type if self.answer_schema is None else "json"

    def describe_vote(self) -> dict[str, JsonValue]:
        """Return the settings that a calibration depends on: with others, the same agreement means something else."""
        return self.model_dump(include=_VOTE_FIELDS) | {
            "answer_type": self.implied_answer_type,
            "chat_template_kwargs": TEMPLATE_DEFAULTS | self.chat_template_kwargs,
        }

    def override(self, **values: Any) -> ReasoningSettings:
        """Return a validated copy with `values` set."""
        inherited = self.model_dump(exclude_unset=True)
        if isinstance(max_chains := values.get("max_chains"), int) and self.min_chains > max_chains:
            inherited.pop("min_chains", None)
        return parse_model(ReasoningSettings, inherited | values)


class ReasoningLimits(BaseModel):
    """The operator's upper bounds. They lower a default, and reject a call that sets a higher value."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    max_chains: int | None = Field(default=None, ge=1)
    max_depth: int | None = Field(default=None, ge=1)
    max_step_tokens: int | None = Field(default=None, ge=4)
    max_total_tokens: int | None = Field(default=None, ge=1)
    max_time: float | None = Field(default=None, gt=0)

    def apply(self, settings: ReasoningSettings, defaults: Mapping[str, float] = {}) -> ReasoningSettings:
        """Fill the fields that `settings` leaves unset from `defaults`, and enforce the bounds."""
        explicit = settings.model_dump(exclude_unset=True, exclude_none=True)
        values = {name: value for name, value in defaults.items() if name not in explicit}
        for name, limit in self.model_dump(exclude_none=True).items():
            if explicit.get(name, limit) > limit:
                raise SettingsError(f"{name}={explicit[name]} exceeds the operator's limit of {limit}.")
            if name not in explicit:
                values[name] = min(values.get(name) or getattr(settings, name) or limit, limit)
        if settings.min_chains > values.get("max_chains", settings.max_chains) and "min_chains" in explicit:
            raise SettingsError(f"min_chains={settings.min_chains} exceeds the operator's limit of {self.max_chains}.")
        return settings.override(**values)


def parse_strategy(text: str) -> dict[str, Any]:
    """Return the settings that `NAME[@CHAINS][:SETTING=VALUE,...]` stands for."""
    head, _, assignments = text.partition(":")
    name, separator, chain_count = head.partition("@")
    values = {"strategy": name} | ({"max_chains": chain_count} if separator else {})
    for assignment in filter(None, assignments.split(",")):
        key, separator, value = assignment.partition("=")
        if not separator:
            raise SettingsError(f"{assignment!r} in the strategy {text!r} is not of the form SETTING=VALUE.")
        values[key.strip().replace("-", "_")] = value.strip()
    return parse_model(ReasoningSettings, values).model_dump(exclude_unset=True)


def parse_settings(settings: BaseModel | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the fields that `settings` sets."""
    return settings.model_dump(exclude_unset=True) if isinstance(settings, BaseModel) else dict(settings or {})


def parse_model[Model: BaseModel](model_type: type[Model], values: BaseModel | Mapping[str, Any]) -> Model:
    """Validate `values`, and report the failures as one `SettingsError`."""
    try:
        return model_type.model_validate(parse_settings(values) if isinstance(values, BaseModel) else values)
    except ValidationError as error:
        messages = []
        for detail in error.errors():
            name, message = str(next(iter(detail["loc"]), "")), detail["msg"].removeprefix("Value error, ")
            name = ".".join(map(str, detail["loc"][:2])) if name == "calibration" else name
            if detail["type"] == "extra_forbidden":
                messages.append(f"unknown setting {name!r}; use one of {', '.join(model_type.model_fields)}")
            elif detail["type"] != "default_factory_not_called":
                messages.append(f"{name}={detail['input']!r:.60}: {message}" if name else message)
        raise SettingsError(f"Invalid settings: {'. '.join(messages[:3])}.") from None
