"""The graph that `langgraph dev` serves. The operator configures it through the environment, and a client cannot."""

import asyncio
import json
import os
import threading
from functools import cache

from entro_graph.graph.builder import create_reasoning_graph
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.models.loading import load_model
from entro_graph.settings import DEFAULT_MODEL

DEFAULT_LIMITS = {
    "max_chains": 16,
    "max_depth": 512,
    "max_step_tokens": 256,
    "max_total_tokens": 65536,
    "max_time": 600,
}
_lock = threading.Lock()


async def get_studio_graph() -> ReasoningGraph:
    """The server calls this for each request, on its event loop, which a model load would block."""
    return await asyncio.to_thread(_get_graph)


def _get_graph() -> ReasoningGraph:
    with _lock:
        return _create_graph()


@cache
def _create_graph() -> ReasoningGraph:
    return create_reasoning_graph(
        load_model(os.environ.get("ENTRO_GRAPH_MODEL", DEFAULT_MODEL), base_url=os.environ.get("ENTRO_GRAPH_BASE_URL")),
        settings=json.loads(os.environ.get("ENTRO_GRAPH_SETTINGS", "{}")),
        limits=DEFAULT_LIMITS | json.loads(os.environ.get("ENTRO_GRAPH_LIMITS", "{}")),
    )
