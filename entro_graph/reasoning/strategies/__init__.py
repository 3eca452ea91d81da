"""Strategies choose a chain's action. Importing this package registers the built-in ones."""

from entro_graph.reasoning.strategies import (  # noqa: F401
    adaptive,
    adaptive_consistency,
    baselines,
    deepconf,
    entroduction,
    prompted,
    tree_of_thoughts,
)
from entro_graph.reasoning.strategies.base import Decision, Strategy, get_strategy, register_strategy

__all__ = ["Decision", "Strategy", "get_strategy", "register_strategy"]
