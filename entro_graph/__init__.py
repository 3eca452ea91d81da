"""Entropy-guided reasoning as a LangGraph graph. Exports are lazy, so that the CLI starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from entro_graph.decoding.protocol import LoadedModel as LoadedModel
    from entro_graph.graph.builder import create_reasoning_graph as create_reasoning_graph
    from entro_graph.models.loading import load_model as load_model
    from entro_graph.reasoning.strategies import Decision as Decision
    from entro_graph.reasoning.strategies import Strategy as Strategy
    from entro_graph.reasoning.strategies import register_strategy as register_strategy
    from entro_graph.settings import ReasoningLimits as ReasoningLimits
    from entro_graph.settings import ReasoningSettings as ReasoningSettings

_MODULES = {
    "Decision": "reasoning.strategies",
    "LoadedModel": "decoding.protocol",
    "ReasoningLimits": "settings",
    "ReasoningSettings": "settings",
    "Strategy": "reasoning.strategies",
    "create_reasoning_graph": "graph.builder",
    "load_model": "models.loading",
    "register_strategy": "reasoning.strategies",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
