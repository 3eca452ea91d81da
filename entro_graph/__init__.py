"""Entropy-guided reasoning as a LangGraph graph. Exports are lazy, so that the CLI starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from entro_graph.decoding.protocol import LoadedModel as LoadedModel
    from entro_graph.graph.builder import create_reasoning_graph as create_reasoning_graph
    from entro_graph.integrations.chat_model import ChatEntro as ChatEntro
    from entro_graph.integrations.middleware import EscalationMiddleware as EscalationMiddleware
    from entro_graph.integrations.node import create_reasoning_node as create_reasoning_node
    from entro_graph.integrations.tool import create_reasoning_tool as create_reasoning_tool
    from entro_graph.models.loading import load_model as load_model
    from entro_graph.reasoning.strategies import Decision as Decision
    from entro_graph.reasoning.strategies import Strategy as Strategy
    from entro_graph.reasoning.strategies import register_strategy as register_strategy
    from entro_graph.rendering.html import TreePage as TreePage
    from entro_graph.settings import ReasoningLimits as ReasoningLimits
    from entro_graph.settings import ReasoningSettings as ReasoningSettings

_MODULES = {
    "ChatEntro": "integrations.chat_model",
    "Decision": "reasoning.strategies",
    "EscalationMiddleware": "integrations.middleware",
    "LoadedModel": "decoding.protocol",
    "ReasoningLimits": "settings",
    "ReasoningSettings": "settings",
    "Strategy": "reasoning.strategies",
    "TreePage": "rendering.html",
    "create_reasoning_graph": "graph.builder",
    "create_reasoning_node": "integrations.node",
    "create_reasoning_tool": "integrations.tool",
    "load_model": "models.loading",
    "register_strategy": "reasoning.strategies",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
