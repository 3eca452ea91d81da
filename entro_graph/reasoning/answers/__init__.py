"""Extracts answers from replies, and reduces them to canonical forms that can vote."""

from entro_graph.errors import SettingsError
from entro_graph.reasoning.answers.base import UNKNOWN, AnswerExtractor, AnswerFormat
from entro_graph.reasoning.answers.choices import ChoiceFormat, YesNoFormat
from entro_graph.reasoning.answers.json_values import JsonFormat
from entro_graph.reasoning.answers.numbers import NumberFormat
from entro_graph.reasoning.answers.short_text import TextFormat
from entro_graph.reasoning.text import THINKING_END, THINKING_START
from entro_graph.settings import ReasoningSettings

__all__ = ["FORMATS", "UNKNOWN", "AnswerExtractor", "AnswerFormat", "create_answer_format", "extract_answer"]

FORMATS: dict[str, type[AnswerFormat]] = {
    "number": NumberFormat,
    "choice": ChoiceFormat,
    "yes_no": YesNoFormat,
    "text": TextFormat,
}


def create_answer_format(
    settings: ReasoningSettings, question: str, has_documents: bool, extractor: AnswerExtractor | None
) -> AnswerFormat | None:
    """Return the format of a resolved `answer_type`, or None for an open reply."""
    if settings.answer_type == "open":
        return None
    if settings.answer_type == "json":
        return JsonFormat(marker=settings.answer_marker, schema=settings.answer_schema or {})
    return FORMATS[settings.answer_type](
        marker=settings.answer_marker,
        question=question,
        choices=settings.choices,
        has_documents=has_documents,
        extractor=extractor,
    )


def extract_answer(text: str, answer_type: str) -> str | None:
    """Return the canonical answer of a complete reply, or None if it gives none or abstains."""
    if answer_type not in FORMATS:
        raise SettingsError(f"answer_type={answer_type!r} has no canonical form. Use one of {', '.join(FORMATS)}.")
    if THINKING_END in text:  # the chat template may have opened the block
        text = THINKING_START + text
    answer_format = FORMATS[answer_type]()
    answer = answer_format.extract_final(text)
    return None if answer is None or answer_format.is_abstention(answer) else answer_format.canonicalize(answer)
