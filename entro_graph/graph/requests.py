"""Translates pending steps into decoder requests, and decoder outputs into recorded steps."""

import math
from dataclasses import dataclass, replace
from typing import Any

from entro_graph.decoding.protocol import SamplingParameters, StepOutput, StepRequest, TokenConstraint, Tokenizer
from entro_graph.graph.constraints import create_number_constraint, create_value_constraint
from entro_graph.graph.json_constraint import create_json_constraint
from entro_graph.graph.state import Run
from entro_graph.reasoning.answers import UNKNOWN, AnswerFormat
from entro_graph.reasoning.answers.json_values import JsonFormat
from entro_graph.reasoning.answers.numbers import NumberFormat
from entro_graph.reasoning.metrics import compute_step_metrics
from entro_graph.reasoning.prompts import get_conclusion_prefix, get_scoring_suffix, get_value_prefix
from entro_graph.reasoning.segmentation import StepBoundary
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.reasoning.text import THINKING_START, ends_with_marker, get_visible_reply, has_stop_string
from entro_graph.reasoning.tree import Step, Tree, derive_seed, get_branch
from entro_graph.settings import ReasoningSettings

JSON_GRACE_SECONDS = 30  # after max_time; unlike other values, a JSON value can be thousands of tokens long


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
class StepTranslator:
    run: Run
    tree: Tree
    settings: ReasoningSettings
    answer_format: AnswerFormat | None
    tokenizer: Tokenizer

    def create_request(self, step: Step) -> StepRequest:
        """Return the request that writes a pending step, or scores a written one."""
        settings, answer_format = self.settings, self.answer_format
        text = self._get_chain_text(step)
        token_ids = [*self.run["prompt_token_ids"], *self.tree.get_token_ids(step)]
        if "token_ids" in step:
            suffix_ids = self.tokenizer.encode(get_scoring_suffix(text, get_strategy(settings).scoring_text or ""))
            free_count = self.tree.budget["chain_tokens"] - len(self.tree.get_token_ids(step))
            suffix_ids = suffix_ids[-free_count:]
            return StepRequest(token_ids=token_ids, forced_token_ids=suffix_ids, max_new_tokens=len(suffix_ids))
        request = StepRequest(
            token_ids=token_ids,
            max_new_tokens=step["max_tokens"],
            seed=derive_seed(settings.seed, f"tokens/{get_branch(step)}"),
            stopping_criteria=StepBoundary(
                text,
                answer_format.marker if answer_format else None,
                settings.max_step_tokens,
                only_at_answer="forced_by" in step,
                ends_at_marker=isinstance(answer_format, JsonFormat),
                stop=() if answer_format else tuple(settings.stop),
            ),
        )
        sampling = SamplingParameters(get_strategy(settings).get_temperature(settings), settings.top_p, settings.top_k)
        if answer_format is None or "forced_by" not in step:
            return replace(request, sampling=sampling, may_continue=step.get("soft_stop_remaining") != 0)
        if step["phase"] == "conclusion":
            prefix_ids = self.tokenizer.encode(get_conclusion_prefix(text))
            return replace(request, forced_token_ids=prefix_ids[: step["max_tokens"]])
        prefix_ids = self._encode_value_prefix(step, answer_format)
        # A value is a few tokens, and a fragment of one would be a wrong vote.
        constraint = self._create_constraint(answer_format)
        request = replace(request, forced_token_ids=prefix_ids, constraint=constraint, ignores_deadline=True)
        if isinstance(answer_format, JsonFormat):
            # Greedy values would agree by construction wherever the chains go straight to the marker.
            request = replace(request, sampling=sampling, stopping_criteria=None, ignores_deadline=False)
        return request

    def compute_timeout(self, steps: list[Step]) -> float | None:
        """Return the seconds that `steps` may take."""
        if self.settings.max_time is None:
            return None
        has_json_value = isinstance(self.answer_format, JsonFormat) and any(step["phase"] == "value" for step in steps)
        return self.settings.max_time - self.tree.elapsed_seconds + JSON_GRACE_SECONDS * has_json_value

    def record_output(self, step: Step, output: StepOutput) -> dict[str, Any]:
        """Return the fields that `output` adds to `step`."""
        if "token_ids" in step:
            score = math.exp(output.token_logprobs[-1]) if output.token_logprobs else 0.0
            return {"score": score, "scoring_tokens": len(output.token_ids)}
        fields: dict[str, Any] = {"text": output.text, "finish_reason": output.finish_reason}
        fields |= self._find_answer(step, output)
        if self.answer_format and (answer := fields.get("answer")):
            vote_key = answer if self.answer_format.extractor else self.answer_format.canonicalize(answer)
            fields |= {"vote_key": vote_key} if vote_key != answer else {}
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

    def _get_chain_text(self, step: Step) -> str:
        return self.run["opening"] + self.tree.get_text(step)

    def _encode_value_prefix(self, step: Step, answer_format: AnswerFormat) -> list[int]:
        if (parent := self.tree.get_parent(step)) and parent["finish_reason"] == "answer":
            return []
        return self.tokenizer.encode(get_value_prefix(self._get_chain_text(step), answer_format.marker))

    def _create_constraint(self, answer_format: AnswerFormat) -> TokenConstraint | None:
        if isinstance(answer_format, JsonFormat):
            return create_json_constraint(answer_format.schema, self.tokenizer)
        if values := _get_allowed_values(answer_format):
            return create_value_constraint(values, self.tokenizer)
        if isinstance(answer_format, NumberFormat):
            return create_number_constraint([UNKNOWN] if answer_format.has_documents else [], self.tokenizer)
        return None

    def _find_answer(self, step: Step, output: StepOutput) -> dict[str, str | None]:
        """Return an `answer` field if the step finishes its chain."""
        answer_format, is_eos = self.answer_format, output.finish_reason == "eos"
        text = self._get_chain_text(step) + output.text
        if answer_format is None:
            return {"answer": None} if is_eos or has_stop_string(text, self.settings.stop) else {}
        if isinstance(answer_format, JsonFormat):
            return self._find_json_answer(step, output, answer_format)
        if step["phase"] == "value":
            return {"answer": answer_format.extract_marked(text, is_complete=True)}
        answer = answer_format.extract_final(text) if is_eos else answer_format.extract_marked(text)
        is_final_eos = is_eos and step["phase"] != "conclusion" and not answer_format.requires_answer
        return {"answer": answer} if answer is not None or is_final_eos else {}

    def _find_json_answer(self, step: Step, output: StepOutput, answer_format: JsonFormat) -> dict[str, str | None]:
        text, is_eos = self._get_chain_text(step) + output.text, output.finish_reason == "eos"
        if step["phase"] == "value":
            if output.finish_reason in ("length", "deadline"):  # part of a number is valid too
                return {"answer": None}
            value_ids = output.token_ids[len(self._encode_value_prefix(step, answer_format)) : -1 if is_eos else None]
            return {"answer": answer_format.parse_value(self.tokenizer.decode(value_ids), text)}
        if is_eos:
            answer = answer_format.parse_unmarked((get_visible_reply(text) or "").strip().splitlines())
            return {} if answer is None else {"answer": answer}
        return {"finish_reason": "answer"} if ends_with_marker(text, answer_format.marker) else {}
