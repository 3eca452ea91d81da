"""Builds a run's result and its durable trace from the finished tree."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, TypedDict

from entro_graph.errors import SettingsError
from entro_graph.reasoning.answers import AnswerFormat
from entro_graph.reasoning.planning import plan_iteration
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.reasoning.text import get_open_reply
from entro_graph.reasoning.tree import Step, Tree, compute_mean_logprob, get_sort_key
from entro_graph.reasoning.voting import PRUNED, Chain, VoteResult, count_votes, select_open_reply
from entro_graph.settings import ReasoningSettings

Status = Literal["answered", "low_confidence", "truncated", "no_answer"]
_STEP_FIELDS = ("text", "token_ids", "entropy", "entropy_variance", "mean_logprob", "recommended_action", "action")
_OPTIONAL_FIELDS = ("score", "token_logits", "token_logprobs", "token_entropies")


class Result(TypedDict):
    answer: str | None
    confidence: float
    status: Status
    reasoning_trace: dict[str, Any]


def create_result(tree: Tree, settings: ReasoningSettings, answer_format: AnswerFormat | None, opening: str) -> Result:
    """`answer_format` is None for an open reply. `opening` is the thinking tag that the prompt left open."""
    truncations = plan_iteration(tree, settings).truncations | _find_cut_values(tree, settings)
    leaves = [leaf for leaf in tree.leaves if tree.get_token_ids(leaf)]
    weights = _compute_weights(tree, [leaf for leaf in leaves if not leaf.get("is_pruned")], settings)
    chains = [
        _create_chain(
            tree,
            leaf,
            weights.get(leaf["id"], 0.0),
            truncations.get(leaf["id"]),
            None if answer_format else get_open_reply(opening + tree.get_text(leaf), settings.stop),
        )
        for leaf in leaves
    ]
    vote = count_votes(chains, answer_format) if answer_format else select_open_reply(chains)
    if settings.calibration and vote.winner and not vote.is_abstention:
        vote = replace(vote, confidence=settings.calibration.apply(vote.confidence))
    reasons = {*truncations.values(), *(chain.finish_reason for chain in chains)}
    trace = {
        "steps": [
            _export_step(tree, step)
            for step in sorted(tree.steps.values(), key=lambda step: get_sort_key(step)[::-1])
            if step["token_ids"]
        ],
        "chains": [
            {
                "last_step_id": chain.last_step_id,
                "answer": chain.answer and vote.keys.get(chain.answer, chain.answer),
                "weight": chain.weight,
                "finish_reason": chain.finish_reason,
            }
            for chain in chains
        ],
        "votes": vote.votes,
        "winning_step_id": vote.winner and vote.winner.last_step_id,
        "finish_reason": _get_finish_reason(tree, settings, reasons),
    }
    answer = vote.winner.answer if vote.winner and not vote.is_abstention else None
    return Result(answer=answer, confidence=vote.confidence, status=_get_status(vote, settings), reasoning_trace=trace)


def get_winning_text(trace: Mapping[str, Any]) -> str:
    """Return all that the winning chain wrote, its thinking included."""
    steps, step_id, texts = {step["id"]: step for step in trace["steps"]}, trace["winning_step_id"], []
    while step_id is not None:
        texts.append(steps[step_id]["text"])
        step_id = steps[step_id]["parent_id"]
    return "".join(reversed(texts))


def _get_status(vote: VoteResult, settings: ReasoningSettings) -> Status:
    if vote.winner is None or vote.is_abstention:
        return "no_answer"
    if vote.confidence < settings.min_confidence:
        return "low_confidence"
    return "truncated" if vote.winner.is_truncated else "answered"


def _get_finish_reason(tree: Tree, settings: ReasoningSettings, chain_reasons: set[str]) -> str:
    strategy, is_below_max_chains = get_strategy(settings), len(tree.leaves) < settings.max_chains
    if budget_name := next((name for name in ("max_time", "max_total_tokens") if name in chain_reasons), None):
        return budget_name
    if is_below_max_chains and len(tree.leaves) < strategy.count_initial_chains(settings):
        return "max_total_tokens"
    if not is_below_max_chains or settings.answer_type == "open":
        return "completed"
    if strategy.count_additional_chains(tree, settings):  # only a budget keeps the planner from starting them
        return "max_time" if tree.is_expired(settings.max_time) else "max_total_tokens"
    return "consensus" if strategy.has_consensus(tree, settings) else "completed"


def _find_cut_values(tree: Tree, settings: ReasoningSettings) -> dict[str, str]:
    """Return the budget that cut off each unfinished JSON value."""
    reasons = {
        "deadline": "max_time",
        "length": "max_chain_tokens" if settings.max_chain_tokens else "max_total_tokens",
    }
    leaves = tree.leaves if settings.answer_type == "json" else []
    return {
        leaf["id"]: reasons[leaf["finish_reason"]]
        for leaf in leaves
        if leaf["finish_reason"] in reasons and leaf["phase"] == "value"
    }


def _get_written_path(tree: Tree, leaf: Step) -> list[Step]:
    return [step for step in tree.get_path(leaf) if step["token_ids"]]


def _compute_weights(tree: Tree, leaves: list[Step], settings: ReasoningSettings) -> dict[str, float]:
    weights = get_strategy(settings).compute_vote_weights([_get_written_path(tree, leaf) for leaf in leaves], settings)
    if invalid := [weight for weight in weights if not 0 <= weight <= 1]:
        raise SettingsError(f"Strategy {settings.strategy!r} returned the vote weight {invalid[0]}, outside 0 to 1.")
    return {leaf["id"]: weight for leaf, weight in zip(leaves, weights, strict=True)}


def _create_chain(tree: Tree, leaf: Step, weight: float, truncation: str | None, open_reply: str | None) -> Chain:
    path = _get_written_path(tree, leaf)
    answer = leaf.get("answer") if open_reply is None else open_reply or None
    natural_reason = "answer" if answer is not None and open_reply is None else "eos"
    return Chain(
        last_step_id=path[-1]["id"],
        answer=answer,
        weight=weight,
        finish_reason=PRUNED if leaf.get("is_pruned") else truncation or leaf.get("forced_by", natural_reason),
        mean_logprob=compute_mean_logprob(path),
    )


def _export_step(tree: Tree, step: Step) -> dict[str, Any]:
    parent = tree.get_parent(step)
    while parent and not parent["token_ids"]:  # a deadline or a dropped EOS token can leave a step empty
        parent = tree.get_parent(parent)
    return {
        "id": step["id"],
        "parent_id": parent and parent["id"],
        "type": "forced_answer" if "forced_by" in step else "reasoning",
        **{name: step.get(name) for name in _STEP_FIELDS},
        **{name: step.get(name) for name in _OPTIONAL_FIELDS if name in step},
    }
