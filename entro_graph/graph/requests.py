"""Translates pending steps into decoder requests, and decoder outputs into recorded steps."""

import math
from dataclasses import dataclass, replace
from typing import Any, override

from entro_graph.decoding.protocol import SamplingParameters, StepOutput, StepRequest, TokenConstraint, Tokenizer
from entro_graph.graph.constraints import create_number_constraint, create_value_constraint
from entro_graph.graph.state import Run
from entro_graph.reasoning.answers import UNKNOWN, AnswerFormat
from entro_graph.reasoning.answers.numbers import NumberFormat
from entro_graph.reasoning.metrics import compute_step_metrics
from entro_graph.reasoning.prompts import get_conclusion_prefix, get_scoring_suffix, get_value_prefix
from entro_graph.reasoning.segmentation import StepBoundary
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.reasoning.text import THINKING_START, has_stop_string
from entro_graph.reasoning.tree import Step, Tree, derive_seed, get_branch
from entro_graph.settings import ReasoningSettings

_GREEDY = SamplingParameters(0.0)


def count_value_tokens(answer_format: AnswerFormat, tokenizer: Tokenizer) -> int:
    """Return the most tokens that the forced marker and value can take."""
    prefix_length = len(tokenizer.encode(get_value_prefix(THINKING_START, answer_format.marker)))
    if (values := _get_allowed_values(answer_format)) is None:
        return prefix_length + answer_format.max_value_tokens
    return prefix_length + max(len(tokenizer.encode(f" {value}")) for value in values) + 1


def _get_allowed_values(answer_format: AnswerFormat) -> list[str] | None:
    values = answer_format.get_allowed_values()
    return [*values, UNKNOWN] if values and answer_format.has_documents else values


@dataclass(frozen=True)
class StepTranslator[Format: AnswerFormat | None]:
    """For an open reply, which has no marker and no forced answer."""

    run: Run
    tree: Tree
    settings: ReasoningSettings
    answer_format: Format
    tokenizer: Tokenizer

    def create_request(self, step: Step) -> StepRequest:
        """Return the request that writes a pending step."""
        settings = self.settings
        return StepRequest(
            token_ids=[*self.run["prompt_token_ids"], *self.tree.get_token_ids(step)],
            max_new_tokens=step["max_tokens"],
            seed=derive_seed(settings.seed, f"tokens/{get_branch(step)}"),
            stopping_criteria=self._create_boundary(step),
            sampling=SamplingParameters(
                get_strategy(settings).get_temperature(settings), settings.top_p, settings.top_k
            ),
            may_continue=step.get("soft_stop_remaining") != 0,
        )

    def record_output(self, step: Step, output: StepOutput) -> dict[str, Any]:
        """Return the fields that `output` adds to `step`."""
        fields: dict[str, Any] = {"text": output.text, "finish_reason": output.finish_reason}
        fields |= self._find_answer(step, output, self._get_chain_text(step) + output.text)
        # A chain that goes on to a forced answer must not see an EOS token in its own context.
        count = len(output.token_ids) - (output.finish_reason == "eos" and "answer" not in fields)
        logits, logprobs = output.token_logits and output.token_logits[:count], output.token_logprobs[:count]
        metrics = (None, None) if logits is None else compute_step_metrics(logits)
        fields |= {
            "token_ids": output.token_ids[:count],
            "entropy": metrics[0],
            "entropy_variance": metrics[1],
            "mean_logprob": sum(logprobs) / max(count, 1),
        }
        if output.token_top_logprobs is not None:
            fields["mean_top_logprob"] = sum(output.token_top_logprobs[:count]) / max(count, 1)
        if self.settings.include_token_data:
            entropies = output.token_entropies and output.token_entropies[:count]
            fields |= {"token_logits": logits, "token_logprobs": logprobs, "token_entropies": entropies}
        return fields

    def record_vote_keys(self, tree: Tree) -> dict[str, dict[str, str]]:
        """Return the `vote_key` fields to change: a new answer can join or split the groups of earlier ones."""
        answer_format: AnswerFormat | None = self.answer_format
        if answer_format is None:
            return {}
        voters = [(answer, leaf) for leaf in tree.leaves if (answer := leaf.get("answer"))]
        keys = answer_format.group_answers([answer for answer, _ in voters])
        return {
            leaf["id"]: {"vote_key": keys[answer]}
            for answer, leaf in voters
            if keys[answer] != leaf.get("vote_key", answer)
        }

    def create_scoring_request(self, step: Step) -> StepRequest:
        """Return the request that appends the strategy's scoring text to a written step."""
        chain_ids = self.tree.get_token_ids(step)
        suffix = get_scoring_suffix(self._get_chain_text(step), get_strategy(self.settings).scoring_text or "")
        suffix_ids = self.tokenizer.encode(suffix)[len(chain_ids) - self.tree.budget["chain_tokens"] :]
        token_ids = [*self.run["prompt_token_ids"], *chain_ids]
        return StepRequest(token_ids=token_ids, forced_token_ids=suffix_ids, max_new_tokens=len(suffix_ids))

    def record_score(self, output: StepOutput) -> dict[str, Any]:
        score = math.exp(output.token_logprobs[-1]) if output.token_logprobs else 0.0
        return {"score": score, "scoring_tokens": len(output.token_ids)}

    def compute_timeout(self, steps: list[Step]) -> float | None:
        """Return the seconds that `steps` may take."""
        return None if self.settings.max_time is None else self.settings.max_time - self.tree.elapsed_seconds

    def _get_chain_text(self, step: Step) -> str:
        return self.run["opening"] + self.tree.get_text(step)

    def _create_boundary(self, step: Step) -> StepBoundary:
        text, settings = self._get_chain_text(step), self.settings
        return StepBoundary(text, None, settings.max_step_tokens, stop=tuple(settings.stop))

    def _find_answer(self, step: Step, output: StepOutput, text: str) -> dict[str, str | None]:
        """Return an `answer` field if the step finishes its chain, whose whole text is `text`."""
        return {"answer": None} if output.finish_reason == "eos" or has_stop_string(text, self.settings.stop) else {}


class AnswerTranslator[Format: AnswerFormat](StepTranslator[Format]):
    """For a reply that ends in the marker and a value."""

    @override
    def create_request(self, step: Step) -> StepRequest:
        request = super().create_request(step)
        if "forced_by" not in step:
            return request
        request = replace(request, may_continue=False)
        if step["phase"] == "value":
            return self._constrain_value(replace(request, forced_token_ids=self._encode_value_prefix(step)))
        prefix_ids = self.tokenizer.encode(get_conclusion_prefix(self._get_chain_text(step)))
        return replace(request, forced_token_ids=prefix_ids[: step["max_tokens"]], sampling=_GREEDY)

    def _constrain_value(self, request: StepRequest) -> StepRequest:
        constraint: TokenConstraint | None = None
        if values := _get_allowed_values(self.answer_format):
            constraint = create_value_constraint(values, self.tokenizer)
        elif isinstance(self.answer_format, NumberFormat):
            constraint = create_number_constraint([UNKNOWN] if self.answer_format.has_documents else [], self.tokenizer)
        # A value is a few tokens, and a fragment of one would be a wrong vote.
        return replace(request, constraint=constraint, sampling=_GREEDY, ignores_deadline=True)

    def _encode_value_prefix(self, step: Step) -> list[int]:
        if (parent := self.tree.get_parent(step)) and parent["finish_reason"] == "answer":
            return []
        return self.tokenizer.encode(get_value_prefix(self._get_chain_text(step), self.answer_format.marker))

    @override
    def _create_boundary(self, step: Step) -> StepBoundary:
        text, marker = self._get_chain_text(step), self.answer_format.marker
        return StepBoundary(text, marker, self.settings.max_step_tokens, only_at_answer="forced_by" in step)

    @override
    def _find_answer(self, step: Step, output: StepOutput, text: str) -> dict[str, str | None]:
        answer_format, is_eos = self.answer_format, output.finish_reason == "eos"
        if step["phase"] == "value":
            return {"answer": answer_format.extract_marked(text, is_complete=True)}
        answer = answer_format.extract_final(text) if is_eos else answer_format.extract_marked(text)
        is_final_eos = is_eos and step["phase"] != "conclusion" and not answer_format.requires_answer
        return {"answer": answer} if answer is not None or is_final_eos else {}
