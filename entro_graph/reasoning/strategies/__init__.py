"""Strategies choose a chain's action. Importing this package registers the built-in ones."""

from entro_graph.reasoning.strategies import baselines, entroduction
from entro_graph.reasoning.strategies.base import Decision, Strategy, get_strategy, register_strategy

__all__ = ["Decision", "Strategy", "baselines", "entroduction", "get_strategy", "register_strategy"]
