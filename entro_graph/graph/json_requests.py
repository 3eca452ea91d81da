"""Translates the steps of a JSON answer, whose value is always written under its schema's constraint."""

from dataclasses import replace
from typing import override

from entro_graph.decoding.protocol import StepOutput, StepRequest
from entro_graph.graph.json_constraint import create_json_constraint
from entro_graph.graph.requests import AnswerTranslator
from entro_graph.reasoning.answers.json_values import JsonFormat
from entro_graph.reasoning.segmentation import StepBoundary
from entro_graph.reasoning.text import ends_with_marker, get_visible_reply
from entro_graph.reasoning.tree import Step

JSON_GRACE_SECONDS = 30  # after max_time; unlike other values, a JSON value can be thousands of tokens long


class JsonTranslator(AnswerTranslator[JsonFormat]):
    @override
    def compute_timeout(self, steps: list[Step]) -> float | None:
        if (timeout := super().compute_timeout(steps)) is None:
            return None
        return timeout + JSON_GRACE_SECONDS * any(step["phase"] == "value" for step in steps)

    @override
    def _constrain_value(self, request: StepRequest) -> StepRequest:
        # The value is sampled: greedy values would agree by construction where chains go straight to the marker.
        constraint = create_json_constraint(self.answer_format.schema, self.tokenizer)
        return replace(request, constraint=constraint, stopping_criteria=None)

    @override
    def _create_boundary(self, step: Step) -> StepBoundary:
        return replace(super()._create_boundary(step), ends_at_marker=True)

    @override
    def _find_answer(self, step: Step, output: StepOutput, text: str) -> dict[str, str | None]:
        answer_format, is_eos = self.answer_format, output.finish_reason == "eos"
        if step["phase"] == "value":
            if output.finish_reason in ("length", "deadline"):  # part of a number is valid too
                return {"answer": None}
            value_ids = output.token_ids[len(self._encode_value_prefix(step)) : -1 if is_eos else None]
            return {"answer": answer_format.parse_value(self.tokenizer.decode(value_ids), text)}
        if is_eos:
            answer = answer_format.parse_unmarked((get_visible_reply(text) or "").strip().splitlines())
            return {} if answer is None else {"answer": answer}
        return {"finish_reason": "answer"} if ends_with_marker(text, answer_format.marker) else {}
