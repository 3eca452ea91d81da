"""Holds a stored run to the operator's limits, since a server's client can write any state."""

from entro_graph.errors import StateError
from entro_graph.reasoning.tree import Step, Tree, get_depth
from entro_graph.settings import ReasoningLimits, ReasoningSettings


def enforce_limits(limits: ReasoningLimits, tree: Tree, settings: ReasoningSettings, steps: list[Step]) -> None:
    """Raise unless decoding the pending ones among `steps` keeps the tree within `limits`."""
    if not tree.elapsed_seconds >= 0:
        raise StateError(f"elapsed_seconds={tree.elapsed_seconds} would lift the operator's limit on max_time.")
    pending = [step for step in steps if "token_ids" not in step]
    reasoning = [step for step in pending if "forced_by" not in step]
    values = {
        "max_chains": len(tree.leaves),
        "max_depth": max(map(get_depth, reasoning), default=0) if settings.answer_type != "open" else 0,
        "max_step_tokens": max((step["max_tokens"] for step in reasoning), default=0),
        "max_total_tokens": max(
            tree.budget["total_tokens"], tree.token_count + sum(step["max_tokens"] for step in pending)
        ),
    }
    for name, value in values.items():
        if (limit := getattr(limits, name)) is not None and value > limit:
            raise StateError(f"The thread's state needs {name}={value}, above the operator's limit of {limit}.")
