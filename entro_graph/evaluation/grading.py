"""Answers one labelled question, and grades the answer."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig

from entro_graph.errors import InputError, SettingsError
from entro_graph.evaluation.datasets import Example
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.reasoning.answers import create_answer_format
from entro_graph.reasoning.answers.choices import ChoiceFormat
from entro_graph.settings import ReasoningSettings, parse_model


def validate_expected_labels(examples: Sequence[Example], settings: ReasoningSettings) -> None:
    """Raise if `choices` lacks an expected answer, since that question could never be right."""
    for example in examples if settings.choices else ():
        if ChoiceFormat(choices=settings.choices).parse_value(example.expected, "") is None:
            raise InputError(f"The expected answer {example.expected!r} is not among the choices.")


def grade_example(
    graph: ReasoningGraph, example: Example, config: RunnableConfig, context: dict[str, Any]
) -> dict[str, Any]:
    if graph.preparer.settings.detects_answer_type:
        context = {"answer_type": example.answer_type} | context
    try:
        result = graph.invoke({"question": example.question}, config, context=context)
    except SettingsError:
        raise  # it would recur on every question
    except (InputError, RuntimeError) as error:
        return {
            "expected": example.expected,
            "answer": None,
            "is_correct": False,
            "confidence": 0.0,
            "error": str(error),
        }
    trace = result["reasoning_trace"]
    return {
        "expected": example.expected,
        "answer": result["answer"],
        "is_correct": is_correct_answer(result["answer"], example, parse_model(ReasoningSettings, trace["settings"])),
        "confidence": result["confidence"],
        "status": result["status"],
        "step_count": len(trace["steps"]),
        "output_tokens": trace["usage"]["output_tokens"] + trace["usage"].get("scoring_tokens", 0),
        "action_counts": Counter(step["action"] for step in trace["steps"] if step["action"] and step["parent_id"]),
        "elapsed_seconds": trace["usage"]["elapsed_seconds"],
        "reasoning_trace": trace,
    }


def is_correct_answer(answer: str | None, example: Example, settings: ReasoningSettings) -> bool:
    """An answer is correct if it would vote together with the expected one."""
    answer_format = create_answer_format(settings, example.question, False, None)
    if answer is None or answer_format is None:
        return answer == example.expected
    expected = answer_format.parse_value(example.expected, "") or example.expected
    keys = answer_format.group_answers([answer, expected])
    return keys[answer] == keys[expected]
