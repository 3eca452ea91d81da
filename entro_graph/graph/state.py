"""The graph's input, state, output and context schemas."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from langchain_core.messages import AnyMessage
from langgraph.channels import DeltaChannel, EphemeralValue
from langgraph.graph import add_messages
from pydantic import BaseModel, ConfigDict, Field, create_model

from entro_graph.errors import StateError
from entro_graph.reasoning.trace import Status
from entro_graph.reasoning.tree import Budget, Step, Tree
from entro_graph.schema import check_schema_version
from entro_graph.settings import ReasoningSettings, parse_model


def merge_steps(steps: Mapping[str, Any], updates: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Merge each update's fields into the step of the same id."""
    merged = dict(steps)
    for update in updates:
        for step_id, fields in update.items():
            merged[step_id] = {**merged.get(step_id, {}), **fields}
    return merged


class Run(TypedDict):
    """What `prepare_input` resolves, once per question."""

    schema_version: int
    question: str
    model: str
    settings: dict[str, Any]
    prompt_token_ids: list[int]
    opening: str  # the thinking tag, if the chat template left it open
    has_documents: bool
    budget: Budget


class Progress(TypedDict):
    elapsed_seconds: float  # excludes the time that a run spends interrupted
    decoded_tokens: int
    step_count: int


class ReasoningInput(TypedDict, total=False):
    # Ephemeral, so that the next call on a thread does not inherit them.
    question: Annotated[str | None, EphemeralValue]
    documents: Annotated[list[Any] | None, EphemeralValue]
    choices: Annotated[list[str] | dict[str, str] | None, EphemeralValue]
    messages: Annotated[list[AnyMessage], add_messages]


class ReasoningOutput(TypedDict):
    answer: str | None
    confidence: float
    status: Status | None
    messages: Annotated[list[AnyMessage], add_messages]
    reasoning_trace: dict[str, Any] | None


class ReasoningState(ReasoningInput):
    run: Run
    progress: Progress
    planned_actions: dict[str, dict[str, str]]  # for a person to read at a pause, when `action` is still unset
    # Stores only each superstep's changes, so checkpoints grow linearly with the tree.
    steps: Annotated[dict[str, Any], DeltaChannel(merge_steps, snapshot_frequency=10_000)]
    answer: NotRequired[str | None]
    confidence: NotRequired[float]
    status: NotRequired[Status | None]
    reasoning_trace: NotRequired[dict[str, Any] | None]


def _create_context_type() -> type[BaseModel]:
    fields: dict[str, Any] = {
        name: (field.annotation | None, Field(default=None, description=field.description))  # type: ignore[operator]
        for name, field in ReasoningSettings.model_fields.items()
    }
    return create_model("ReasoningContext", __config__=ConfigDict(extra="forbid"), __module__=__name__, **fields)


ReasoningContext = _create_context_type()
"""The settings, all optional: a form may submit every field, and null leaves the graph's value."""


def read_tree(state: ReasoningState) -> tuple[Tree, ReasoningSettings]:
    if "run" not in state:
        raise StateError("The thread has no question to resume. Invoke the graph with a question or messages.")
    run, progress = state["run"], state["progress"]
    check_schema_version(run, "The checkpoint")
    steps: dict[str, Step] = state["steps"]
    if unknown_ids := [step_id for step_id, step in steps.items() if "id" not in step]:
        raise StateError(f"The state updates step {unknown_ids[0]!r}, which is not in the tree.")
    if not steps or len(steps) < progress["step_count"]:
        raise StateError("The checkpoint lacks steps. Keep a thread's earlier checkpoints until its run ends.")
    return Tree(steps, run["budget"], progress["elapsed_seconds"]), parse_model(ReasoningSettings, run["settings"])
