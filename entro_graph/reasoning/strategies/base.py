"""What a strategy can decide, and the registry of strategies."""

from typing import ClassVar, NamedTuple

from entro_graph.errors import SettingsError
from entro_graph.reasoning.prompts import REASONING_INSTRUCTION
from entro_graph.reasoning.tree import Action, Step, Tree
from entro_graph.settings import ReasoningSettings, strategy_names


class Decision(NamedTuple):
    recommended_action: Action | None
    action: Action | None


class Strategy:
    """Grows `min_chains` independent chains, unless a subclass says otherwise.

    Each method must be a pure function of its arguments: it is called several times per step, and on resume.
    """

    name: ClassVar[str]
    revision: ClassVar[int] = 1  # a new one outdates the strategy's calibrations and stored evaluation results
    requires_raw_logits: ClassVar[bool] = False
    selects_independent_chains: ClassVar[bool] = False  # so an evaluation can replay stored samples
    scoring_text: ClassVar[str | None] = None  # follows each step; its last token's probability is the step's `score`

    def count_initial_chains(self, settings: ReasoningSettings) -> int:
        return settings.min_chains

    def count_additional_chains(self, tree: Tree, settings: ReasoningSettings) -> int:
        """Return how many independent chains to start now; `max_chains` and the token budget bound them."""
        return 0

    def has_consensus(self, tree: Tree, settings: ReasoningSettings) -> bool:
        """Return whether a vote that ended before `max_chains` did so because it was decided."""
        return False

    def get_instruction(self, settings: ReasoningSettings) -> str:
        """Return the part of the prompt that says how to reason."""
        return REASONING_INSTRUCTION

    def get_temperature(self, settings: ReasoningSettings) -> float:
        return settings.temperature

    def decide_action(self, step: Step, tree: Tree, settings: ReasoningSettings) -> Decision | None:
        """Return what follows the chain's last `step`, or None to deepen without recording a decision."""
        return None

    def should_prune(self, step: Step, tree: Tree, settings: ReasoningSettings) -> bool:
        """Return whether the chain ends at `step` with no answer and no vote."""
        return False

    def compute_vote_weight(self, path: list[Step], settings: ReasoningSettings) -> float:
        """Return the chain's vote, from 0 to 1."""
        return 1.0

    def compute_vote_weights(self, paths: list[list[Step]], settings: ReasoningSettings) -> list[float]:
        """Override this instead of `compute_vote_weight` if a chain's vote depends on the other chains."""
        return [self.compute_vote_weight(path, settings) for path in paths]


_strategies: dict[str, Strategy] = {}


def register_strategy[StrategyType: type[Strategy]](strategy_type: StrategyType) -> StrategyType:
    """Class decorator that makes `strategy_type.name` a valid value of the `strategy` setting."""
    existing = _strategies.get(strategy_type.name)
    if existing and type(existing).__module__ != strategy_type.__module__:
        raise SettingsError(f"The strategy name {strategy_type.name!r} is taken by {type(existing).__module__}.")
    _strategies[strategy_type.name] = strategy_type()
    strategy_names.add(strategy_type.name)
    return strategy_type


def get_strategy(settings: ReasoningSettings) -> Strategy:
    return _strategies[settings.strategy]
