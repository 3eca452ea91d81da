"""Turns a strategy's decisions and the budgets into the next frontier."""

import math
from dataclasses import dataclass, field
from typing import Any

from entro_graph.errors import SettingsError, StateError
from entro_graph.reasoning.segmentation import MIN_STEP_TOKENS
from entro_graph.reasoning.strategies import Decision, get_strategy
from entro_graph.reasoning.tree import ACTIONS, Action, Budget, Phase, Step, Tree, get_child_id, get_depth
from entro_graph.settings import ReasoningSettings

MAX_CONCLUSION_TOKENS = 128
_MIN_CONCLUSION_TOKENS = 32
_MIN_TOKENS_AFTER_EXPAND = 32
_NO_DECISION = Decision(None, None)


@dataclass(frozen=True)
class ChainPlan:
    """What follows one leaf: the graph node that records it, the decision, and the pending children."""

    step_id: str
    node: Action
    decision: Decision
    children: list[Step]
    is_pruned: bool = False


@dataclass
class Plan:
    chains: list[ChainPlan] = field(default_factory=list)
    new_chains: list[Step] = field(default_factory=list)  # pending first steps, which `expand` records
    truncations: dict[str, str] = field(default_factory=dict)  # leaves that end with no forced answer, and why

    def get_nodes(self) -> list[Action]:
        nodes = {chain.node for chain in self.chains} | ({"expand"} if self.new_chains else set())
        return [action for action in ACTIONS if action in nodes]

    def get_updates(self, node: Action) -> dict[str, dict[str, Any]]:
        """Return the changes to the steps that `node` records."""
        updates: dict[str, dict[str, Any]] = {}
        for chain in self.chains:
            if chain.node == node:
                if chain.decision.action:
                    updates[chain.step_id] = chain.decision._asdict()
                if chain.is_pruned:
                    updates[chain.step_id] |= {"answer": None, "is_pruned": True}
                updates |= {child["id"]: dict(child) for child in chain.children}
        return updates | {step["id"]: dict(step) for step in self.new_chains if node == "expand"}


def plan_first_iteration(
    settings: ReasoningSettings, chain_tokens: int, value_tokens: int
) -> tuple[Budget, list[Step]]:
    """Divide the token budget, and return it with the pending first steps."""
    total_tokens = settings.max_total_tokens or 0
    min_tokens = value_tokens + MIN_STEP_TOKENS
    if total_tokens < min_tokens:
        raise SettingsError(f"max_total_tokens={total_tokens} cannot hold one answer. Set it to at least {min_tokens}.")
    chain_count = min(
        get_strategy(settings).count_initial_chains(settings), settings.max_chains, total_tokens // min_tokens
    )
    share = min(total_tokens // chain_count, chain_tokens) - value_tokens
    conclusion_tokens = min(share // 2, MAX_CONCLUSION_TOKENS)
    if not value_tokens or conclusion_tokens < _MIN_CONCLUSION_TOKENS:
        conclusion_tokens = 0
    budget = Budget(
        total_tokens=total_tokens,
        chain_tokens=chain_tokens,
        conclusion_tokens=conclusion_tokens,
        value_tokens=value_tokens,
    )
    max_tokens = min(share - conclusion_tokens, settings.max_step_tokens)
    return budget, [_create_first_step(index, max_tokens) for index in range(chain_count)]


def find_unscored_steps(tree: Tree, settings: ReasoningSettings) -> list[Step]:
    """Return the steps that the model must score before the strategy decides."""
    if not get_strategy(settings).scoring_text or not tree.budget["value_tokens"]:
        return []
    return [leaf for leaf in tree.active_leaves if "score" not in leaf and "forced_by" not in leaf]


def plan_iteration(tree: Tree, settings: ReasoningSettings) -> Plan:
    """Return each active chain's action and next steps. A pure function, so every replay gets the same plan."""
    return _Planner(tree, settings).create_plan()


class _Planner:
    def __init__(self, tree: Tree, settings: ReasoningSettings) -> None:
        self._tree, self._settings, self._budget = tree, settings, tree.budget
        self._plan = Plan()
        self._chain_count = len(tree.leaves)
        self._reserve = self._budget["conclusion_tokens"] + self._budget["value_tokens"]
        self._is_open = not self._budget["value_tokens"]
        self._is_expired = tree.is_expired(settings.max_time)
        self._strategy, self._active = get_strategy(settings), tree.active_leaves
        reserved = sum(map(self._get_reserve, self._active))
        self._free_tokens = self._budget["total_tokens"] - tree.token_count - reserved
        self._growing_count = sum(leaf["phase"] != "conclusion" for leaf in self._active)

    def create_plan(self) -> Plan:
        if unscored := find_unscored_steps(self._tree, self._settings):
            return Plan([ChainPlan(leaf["id"], "deepen", _NO_DECISION, []) for leaf in unscored])
        for leaf in self._active:
            self._plan_chain(leaf)
        self._plan_new_chains()
        # Each growing chain gets an equal share of the free tokens, so the budget is never exceeded.
        growing = [child for chain in self._plan.chains for child in chain.children if "forced_by" not in child]
        growing += self._plan.new_chains
        for child in growing:
            child["max_tokens"] = min(child["max_tokens"], self._free_tokens // len(growing))
        if self._settings.answer_type == "json":
            self._extend_values(self._free_tokens - sum(child["max_tokens"] for child in growing))
        return self._plan

    def _extend_values(self, free_tokens: int) -> None:
        """A JSON value has no natural length, so it may also take its chain's share of the free tokens."""
        for chain in self._plan.chains:
            for child in (child for child in chain.children if child["phase"] == "value"):
                remaining_tokens = self._budget["chain_tokens"] - len(self._tree.get_token_ids(child))
                reserve = self._get_reserve(self._tree.steps[chain.step_id])
                child["max_tokens"] = min(reserve + max(free_tokens, 0) // len(self._active), remaining_tokens)

    def _get_reserve(self, leaf: Step) -> int:
        return self._budget["value_tokens"] if leaf["phase"] == "conclusion" else self._reserve

    def _plan_new_chains(self) -> None:
        if self._is_expired or self._is_open:
            return
        first_index = sum(step["parent_id"] is None for step in self._tree.steps.values())
        max_tokens = min(self._settings.max_step_tokens, self._budget["chain_tokens"] - self._reserve)
        for index in range(self._strategy.count_additional_chains(self._tree, self._settings)):
            if not self._can_add_chain():
                break
            self._reserve_chain()
            self._plan.new_chains.append(_create_first_step(first_index + index, max_tokens))

    def _can_add_chain(self) -> bool:
        has_tokens = self._free_tokens - self._reserve >= _MIN_TOKENS_AFTER_EXPAND * (self._growing_count + 1)
        return has_tokens and self._chain_count < self._settings.max_chains

    def _reserve_chain(self) -> None:
        self._chain_count += 1
        self._growing_count += 1
        self._free_tokens -= self._reserve

    def _plan_chain(self, leaf: Step) -> None:
        stored_action = leaf.get("action")
        if stored_action is not None and stored_action not in ACTIONS:
            raise StateError(f"Step {leaf['id']!r} has the unknown action {stored_action!r}. Use one of {ACTIONS}.")
        if not (self._is_open or stored_action) and self._strategy.should_prune(leaf, self._tree, self._settings):
            self._plan.chains.append(ChainPlan(leaf["id"], "stop", Decision("stop", "stop"), [], is_pruned=True))
            return
        if leaf["phase"] == "conclusion" or leaf["finish_reason"] in ("eos", "answer"):
            self._force_answer(leaf, leaf.get("forced_by", leaf["finish_reason"]), _NO_DECISION, should_conclude=False)
            return
        chain_length = self._tree.chain_lengths[leaf["id"]]
        context_tokens = self._budget["chain_tokens"] - self._reserve - chain_length
        max_tokens = min(self._settings.max_step_tokens, context_tokens)
        is_soft_stop = leaf["phase"] == "soft_stop" and stored_action is None
        if is_soft_stop and not leaf["soft_stop_remaining"] and not self._is_expired:
            self._force_answer(leaf, "stop", _NO_DECISION)
        elif budget_name := self._find_spent_budget(leaf, context_tokens):
            if self._is_open or not chain_length:
                self._plan.truncations[leaf["id"]] = budget_name
            else:
                self._force_answer(leaf, budget_name, _NO_DECISION)
        elif is_soft_stop:
            self._add_soft_stop_step(leaf, _NO_DECISION, leaf["soft_stop_remaining"], max_tokens)
        else:
            self._apply_decision(leaf, self._decide_action(leaf), max_tokens)

    def _find_spent_budget(self, leaf: Step, context_tokens: int) -> str | None:
        if self._is_expired or leaf["finish_reason"] == "deadline":
            return "max_time"
        if context_tokens < MIN_STEP_TOKENS:
            is_setting = self._budget["chain_tokens"] >= (self._settings.max_chain_tokens or math.inf)
            return "max_chain_tokens" if is_setting else "context_length"
        was_cut = leaf["finish_reason"] == "length" and leaf["max_tokens"] < self._settings.max_step_tokens
        if self._free_tokens < MIN_STEP_TOKENS * self._growing_count or (was_cut and not self._is_open):
            return "max_total_tokens"
        return "max_depth" if not self._is_open and get_depth(leaf) >= self._settings.max_depth else None

    def _decide_action(self, leaf: Step) -> Decision:
        # An open reply cannot be stopped, so its forks would only multiply up to max_chains.
        decision = None if self._is_open else self._strategy.decide_action(leaf, self._tree, self._settings)
        if decision is not None and not (isinstance(decision, Decision) and decision.action in (*ACTIONS, None)):
            raise SettingsError(
                f"Strategy {self._settings.strategy!r} returned {decision!r}. "
                f"decide_action must return None, or a Decision with an action from {ACTIONS}."
            )
        recommended_action, action = decision or _NO_DECISION
        action = leaf.get("action") or action
        if (action == "expand" and not self._can_add_chain()) or (action == "stop" and self._is_open):
            action = "deepen"
        return Decision(recommended_action, action)

    def _apply_decision(self, leaf: Step, decision: Decision, max_tokens: int) -> None:
        if decision.action == "stop":
            self._add_soft_stop_step(leaf, decision, self._settings.soft_stop_steps, max_tokens)
            return
        children = [_create_child(leaf, "reasoning", max_tokens)]
        if decision.action == "expand":
            children.append(_create_child(leaf, "reasoning", max_tokens, is_fork=True))
            self._reserve_chain()
        self._plan.chains.append(ChainPlan(leaf["id"], decision.action or "deepen", decision, children))

    def _add_soft_stop_step(self, leaf: Step, decision: Decision, remaining_count: int, max_tokens: int) -> None:
        if remaining_count == 0:
            self._force_answer(leaf, "stop", decision)
            return
        child = _create_child(leaf, "soft_stop", max_tokens)
        child["soft_stop_remaining"] = remaining_count - 1
        self._plan.chains.append(ChainPlan(leaf["id"], "stop", decision, [child]))

    def _force_answer(self, leaf: Step, cause: str, decision: Decision, *, should_conclude: bool = True) -> None:
        if should_conclude and self._budget["conclusion_tokens"] and cause != "max_time":
            child = _create_child(leaf, "conclusion", self._budget["conclusion_tokens"])
        else:
            child = _create_child(leaf, "value", self._budget["value_tokens"])
        child["forced_by"] = cause
        self._plan.chains.append(ChainPlan(leaf["id"], "stop", decision, [child]))


def _create_first_step(index: int, max_tokens: int) -> Step:
    return Step(id=f"{index}:1", parent_id=None, phase="reasoning", max_tokens=max_tokens)


def _create_child(parent: Step, phase: Phase, max_tokens: int, *, is_fork: bool = False) -> Step:
    return Step(id=get_child_id(parent, is_fork=is_fork), parent_id=parent["id"], phase=phase, max_tokens=max_tokens)
