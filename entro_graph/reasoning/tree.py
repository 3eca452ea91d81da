"""The reasoning tree: plain JSON steps, and queries over them."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NotRequired, TypedDict

from entro_graph.errors import StateError

type Action = Literal["deepen", "expand", "stop"]
type Phase = Literal["reasoning", "soft_stop", "conclusion", "value"]

ACTIONS: tuple[Action, ...] = ("deepen", "expand", "stop")


class Step(TypedDict):
    """A step is pending until it has `token_ids`. Its id is `BRANCH:DEPTH`."""

    id: str
    parent_id: str | None
    phase: Phase
    max_tokens: int
    soft_stop_remaining: NotRequired[int]  # soft-stop steps after this one
    forced_by: NotRequired[str]  # what ended the chain: a stop or a budget

    text: NotRequired[str]
    token_ids: NotRequired[list[int]]
    entropy: NotRequired[float | None]  # None if the decoder has no raw logits
    entropy_variance: NotRequired[float | None]
    mean_logprob: NotRequired[float]
    mean_top_logprob: NotRequired[float]  # over each position's likeliest tokens
    finish_reason: NotRequired[str]  # the decoder's, or "answer" at a marker whose value is still to come
    answer: NotRequired[str | None]  # present on the step that finishes a chain
    vote_key: NotRequired[str]  # what `answer` votes for, if not for itself
    is_pruned: NotRequired[bool]  # the chain ends here, with no answer
    score: NotRequired[float]  # the model's probability for the strategy's scoring text
    scoring_tokens: NotRequired[int]
    token_logits: NotRequired[list[float] | None]
    token_logprobs: NotRequired[list[float]]
    token_entropies: NotRequired[list[float] | None]

    recommended_action: NotRequired[Action | None]
    action: NotRequired[Action | None]


class Budget(TypedDict):
    """Token counts that are fixed when a run starts."""

    total_tokens: int
    chain_tokens: int  # max_chain_tokens, or what the context window leaves after the prompt
    conclusion_tokens: int  # 0 if the budget has no room for a concluding step
    value_tokens: int  # 0 for an open reply, which is never forced


@dataclass(frozen=True)
class Tree:
    steps: Mapping[str, Step]
    budget: Budget
    elapsed_seconds: float = 0.0

    @cached_property
    def leaves(self) -> list[Step]:
        """The last step of each chain, in an order that does not depend on how the tree was stored."""
        parent_ids = {step["parent_id"] for step in self.steps.values()}
        return sorted((step for step in self.steps.values() if step["id"] not in parent_ids), key=get_sort_key)

    @cached_property
    def token_count(self) -> int:
        return sum(len(step.get("token_ids", ())) for step in self.steps.values())

    @cached_property
    def active_leaves(self) -> list[Step]:
        """The last steps of the chains that have not finished."""
        return [leaf for leaf in self.leaves if "token_ids" in leaf and "answer" not in leaf]

    @cached_property
    def finished_leaves(self) -> list[Step]:
        """The last steps of the chains that ran to their end, with or without an answer."""
        return [leaf for leaf in self.leaves if "answer" in leaf and not leaf.get("is_pruned")]

    @cached_property
    def chain_lengths(self) -> dict[str, int]:
        """Each chain's token count, by the id of its last step."""
        return {leaf["id"]: sum(len(step.get("token_ids", ())) for step in self.get_path(leaf)) for leaf in self.leaves}

    @cached_property
    def answer_counts(self) -> Counter[str]:
        """The finished chains' answers, grouped as in the vote."""
        return Counter(leaf.get("vote_key", answer) for leaf in self.leaves if (answer := leaf.get("answer")))

    @cached_property
    def leading_counts(self) -> list[int]:
        """The votes of the first and the second answer."""
        return [*(count for _, count in self.answer_counts.most_common(2)), 0, 0][:2]

    def is_expired(self, max_time: float | None) -> bool:
        return max_time is not None and self.elapsed_seconds >= max_time

    def get_parent(self, step: Step) -> Step | None:
        if (parent_id := step["parent_id"]) is None:
            return None
        if parent_id not in self.steps:
            raise StateError(f"Step {parent_id!r} is missing. Keep a thread's earlier checkpoints until its run ends.")
        return self.steps[parent_id]

    def get_path(self, step: Step) -> list[Step]:
        path = [step]
        while parent := self.get_parent(path[-1]):
            path.append(parent)
        return path[::-1]

    def get_text(self, step: Step) -> str:
        return "".join(ancestor.get("text", "") for ancestor in self.get_path(step))

    def get_token_ids(self, step: Step) -> list[int]:
        return [token_id for ancestor in self.get_path(step) for token_id in ancestor.get("token_ids", ())]


def get_branch(step: Step) -> str:
    return step["id"].partition(":")[0]


def get_depth(step: Step) -> int:
    return int(step["id"].partition(":")[2])


def get_sort_key(step: Step) -> tuple[list[int], int]:
    return [int(part) for part in get_branch(step).split(".")], get_depth(step)


def get_child_id(step: Step, *, is_fork: bool = False) -> str:
    """A first child continues its parent's branch; a fork starts a branch named after its depth."""
    depth = get_depth(step) + 1
    return f"{get_branch(step)}.{depth}:{depth}" if is_fork else f"{get_branch(step)}:{depth}"


def compute_mean_logprob(path: list[Step]) -> float:
    token_count = sum(len(step["token_ids"]) for step in path)
    return sum(step["mean_logprob"] * len(step["token_ids"]) for step in path) / max(token_count, 1)


def derive_seed(seed: int | None, key: str) -> int:
    """Return 63 random bits that depend only on the arguments."""
    return int.from_bytes(hashlib.blake2b(f"{seed}/{key}".encode(errors="surrogatepass"), digest_size=8).digest()) >> 1
