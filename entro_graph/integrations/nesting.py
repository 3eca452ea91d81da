"""Calls the graph from inside another runnable."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langgraph.constants import TAG_HIDDEN

from entro_graph.errors import InputError
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.settings import ReasoningSettings, parse_settings


def hide_inner_messages(config: RunnableConfig | None = None) -> RunnableConfig:
    """Keep the graph's own message out of a parent's `stream_mode="messages"`."""
    config = ensure_config(config)
    return config | {"tags": [*config.get("tags", []), TAG_HIDDEN]}


def parse_overrides(graph: ReasoningGraph, settings: ReasoningSettings | Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `settings` as a call's context, and raise now if the graph would reject it."""
    if not isinstance(graph, ReasoningGraph):
        raise InputError(f"graph must come from create_reasoning_graph, and is a {type(graph).__name__}.")
    overrides = parse_settings(settings)
    graph.preparer.resolve_settings(overrides)
    return overrides
