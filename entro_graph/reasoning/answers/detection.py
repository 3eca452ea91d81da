"""Picks the answer type from the wording of a question, in English, German or Chinese."""

import re
from itertools import pairwise

from entro_graph.reasoning.answers.choices import find_lettered_options
from entro_graph.reasoning.text import find_sentence_ends
from entro_graph.settings import AnswerType


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_OPEN_VERBS = (
    r"(?:explain|describe|summari[sz]e|write|rewrite|draft|compose|translate|compare|discuss|outline|list|suggest"
    r"|recommend|implement|refactor|fix|debug|prove|create|generate|help|define|review|show|tell|plan|make|elaborate"
    r"|(?:give|provide) (?:me |us )?(?:an?|some|\w+ (?:reasons|ideas|tips|examples|ways))"
    r"|erklär\w*|beschreib\w*|fass\w*|schreib\w*|übersetz\w*|vergleich\w*)\b"
)
_POLITE_PREFIX = _compile(
    r"^\W*(?:(?:q|question):\s*)?(?:(?:please|briefly|now|and|so|then|also|bitte|do you know"
    rf"|(?:can|could|would|will) you(?= (?:please|briefly|give|name|calculate|compute|solve|{_OPEN_VERBS}))"
    r"|(?:tell|give) me(?= the | wh| how| if))\b\W*|请问?)*"
)
_OPEN_REQUEST = _compile(rf"{_OPEN_VERBS}(?! (?:is|was|has|costs)\b)|.{{0,12}}(?:解释|描述|总结|概括|翻译|介绍|写一)")
_OPEN_QUESTION = _compile(
    r"(?:why|warum|wieso|weshalb)\b|how (?:do|does|did|can|could|should|would|to|is|are|was|were)\b"
    r"|what(?: is|'s| are) the (?:main|pros|advantages|benefits|steps|best way|purpose)"
    r"|what (?:should|can) (?:i|we)\b|what (?:does .* (?:mean|do)\W*$|happen|causes)"
    r"|what (?:is|are) (?:an? )?(?!(?:the|its|his|her|their|my|your|our) )[a-z-]+(?: [a-z-]+)?\W*$"
    r"|wie (?:funktioniert|kann|macht)"
    r"|.*(?:为什么|如何|怎么|怎样)"
)
_COUNT_QUESTION = _compile(r"\bhow (?:many|much)\b|\bwhat percent|\bwie ?viel|多少|(?<!星期)(?<!周)几(?![乎点号])")
_QUANTITY_QUESTION = _compile(
    r"\b(?:how \w+|calculate|compute|evaluate|solve|find|determine|what|wie \w+|was|berechne\w*)\b"
    r"|计算|求|\d\s*[-+*/×÷^]\s*\d"
)
_ARITHMETIC_REQUEST = _compile(
    r"(?:what(?: is|'s) )?the (?:sum|total|product|average|square root|cube root|combined number|number) of\b"
    r"|convert \d|(?:calculate|compute|berechne)\b(?!.*\b(?:derivative|integral))"
)
_NOT_A_QUANTITY = _compile(
    r"\bwhat(?: is| was|'s)?(?: the| his| her| their| its)? (?:time (?:is|does|did|will|do)|day|date|month|colou?r|name"
    r"|derivative|integral|formula|equation|expression"
    r"|capital|city|country|language|team|kind|type|ratio|version|status|error|code|title|\w+ (?:id|address))\b"
)
_YES_NO_QUESTION = _compile(
    r"(?:is|are|was(?! (?:ist|sind|war|kostet|kosten|ergibt|macht|bedeutet|hat)\b)|were|am|do|does|did|can|could|will"
    r"|would|should|shall|has|have|had|may|might|must|ist|sind|war|waren|hat|haben|kann|können|darf|muss|gibt|wird)"
    r"(?:n['’]t)?\b|.*(?:吗|是否|是不是)"
)
_ENTITY_QUESTION = _compile(
    r"(?:\w+ )?(?:who|whom|whose|which|where|wer|wen|wem|wo|wann|welche\w*)\b"
    r"|when (?:is|are|was|were|do|does|did|will|can|should)\b|.*[谁哪]"
)
_NOT_YES_NO = _compile(r"\b(?:or|oder)\b(?! not| more| less| fewer)|还是|\w (?:in|for|at) which \w+ \w+\W*$")
_WH_QUESTION = _compile(r"(?:\w+ )?(?:what|how|wie)\b")
_OTHER_QUESTION = _compile(r"[?？]|^(?:the \w+ of|what|how|name|identify|state|give|nenne|classify|extract)\b|什么")
_NUMBER = _compile(
    r"\d+(?:[.,]\d+)*|\b(?:two|three|four|five|six|seven|eight|nine|ten|twelve|twenty|twice|half|dozen)\b"
)
_FORMAT_INSTRUCTION = _compile(
    r"\b(?:json|xml|yaml|csv|html|markdown|schema|format(?:ted)?|comma.separated|bullet(?:ed|s)?|summary|explain)\b"
    r"|\b(?:reply|respond|answer|output) (?:only )?(?:in|with|as|using|like)\b"
    r"|\bin \w+ (?:full )?(?:sentence|paragraph)|</\w+>|```"
)
_SECOND_QUESTION = _compile(r"\b(?:and|und),? (?:if so|what|which|who|when|where|why|how|was|wer|wo|wie)\b[^.?]*\?")


def detect_answer_type(question: str) -> AnswerType:
    sentences = [_POLITE_PREFIX.sub("", sentence) for sentence in _split_sentences(question)]
    questions = [sentence for sentence in sentences if sentence.rstrip("\"”' ").endswith(("?", "？"))]
    request = (questions or sentences)[-1]
    asks_for_count = bool(_COUNT_QUESTION.search(request))
    if _OPEN_REQUEST.match(sentences[0]) and not (asks_for_count and len(sentences) > 1 and questions):
        return "open"
    if find_lettered_options(question):
        return "choice"
    if re.search(r"\byes or no\b|\byes/no\b|\btrue or false\b", question, re.IGNORECASE):
        return "yes_no"
    clause = _find_asking_clause(request)
    if asks_for_count or _ARITHMETIC_REQUEST.match(clause):
        return "number"
    if _OPEN_REQUEST.match(request) or _OPEN_QUESTION.match(clause):
        return "open"
    if _ENTITY_QUESTION.match(clause):
        return "text"
    if _YES_NO_QUESTION.match(clause):
        return "text" if _NOT_YES_NO.search(request) else "yes_no"
    has_numbers = len(_NUMBER.findall(question)) >= 2
    if has_numbers and _QUANTITY_QUESTION.search(request) and not _NOT_A_QUANTITY.search(request):
        return "number"
    return "text" if _OTHER_QUESTION.search(request) and "difference between" not in request else "open"


def specifies_format(text: str) -> bool:
    return bool(_FORMAT_INSTRUCTION.search(text))


def has_several_questions(text: str) -> bool:
    return len(re.findall(r"[?？](?!\w)", text)) > 1 or bool(_SECOND_QUESTION.search(text))


def _find_asking_clause(sentence: str) -> str:
    """Skip leading clauses, as in "If it rains, is the game off?"."""
    patterns = (_OPEN_QUESTION, _ENTITY_QUESTION, _WH_QUESTION, _YES_NO_QUESTION)
    clauses = re.split(r"[,:] ", sentence)
    return next((clause for clause in clauses if any(pattern.match(clause) for pattern in patterns)), sentence)


def _split_sentences(text: str) -> list[str]:
    sentences = []
    # A question in quotation marks is what the request is about, not the request.
    for line in re.sub(r"""(?<=\w )["'“][^"'“”\n]*\?["'”]""", "it", text).splitlines():
        ends = [0, *find_sentence_ends(line, is_complete=True), len(line)]
        sentences += [line[start:end].strip() for start, end in pairwise(ends)]
    return [sentence for sentence in sentences if sentence] or [""]
