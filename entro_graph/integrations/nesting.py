"""Calls the graph from inside another runnable."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.constants import TAG_HIDDEN

from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.settings import ReasoningSettings, parse_settings


def hide_inner_messages(config: RunnableConfig | None = None) -> RunnableConfig:
    """Keep the graph's own message out of a parent's `stream_mode="messages"`."""
    config = ensure_config(config)
    return config | {"tags": [*config.get("tags", []), TAG_HIDDEN]}


def remove_checkpointer(graph: ReasoningGraph) -> ReasoningGraph:
    """Return a graph that keeps no history, and stores no tree in a parent's checkpoints."""
    return graph.copy({"checkpointer": False})


def parse_overrides(graph: ReasoningGraph, settings: ReasoningSettings | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `settings` as a call's context, and raise now if the graph would reject it."""
    overrides = parse_settings(settings)
    graph.preparer.resolve_settings(overrides)
    return overrides
