"""Numbers in digits, words and LaTeX, reduced to one exact spelling."""

import re
import unicodedata
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import override

from text_to_num import alpha2digit

from entro_graph.reasoning.answers.base import AnswerFormat, clean_value, get_first_sentence

_SCALES = {
    "thousand": 10**3, "million": 10**6, "millionen": 10**6, "billion": 10**9, "milliarde": 10**9,
    "milliarden": 10**9, "trillion": 10**12, "万": 10**4, "亿": 10**8,
}  # fmt: skip
_NUMBER_PATTERN = re.compile(
    rf"""(?P<sign>(?:(?<![a-z\d)])-|\b(?:negative|minus)\s)[$€£¥]?|^-\s)?
    (?:(?:(?P<whole>\d{{1,200}})\s)?(?P<numerator>\d{{1,200}})\s?/\s?(?P<denominator>0*[1-9]\d{{0,200}})(?![.,]?\d)
      | (?P<digits>\d{{1,3}}(?:[ '’]\d{{3}})+(?:[.,]\d+)?(?!\d) | \d+(?:[.,]\d+)* | (?<![\w.])\.\d+))
    (?:(?:e|\s?[x×*]\s?10\^)(?P<exponent>[-+]?\d{{1,3}})\b)?
    (?:\s?(?P<scale>{"|".join(_SCALES)})(?![a-z]))?""",
    re.IGNORECASE | re.VERBOSE,
)
_MAX_DIGITS = 400
_EXPLANATION_PATTERN = re.compile(r"[,;] |[，；]|(?<=[\w%]) \(|\b(?:because|since|which)\b")
# After a number, these make it a fragment: "8 * 7", "5 or 6", "2x", "2 hours 30 minutes".
_FRAGMENT_PATTERN = re.compile(
    r"\s*(?:[-+*×÷^:x/]|or\b)\s*\$?\d|[knxy]\b|\s?[π√]| (?:hours?|minutes?|feet|ft) (?:and )?\d"
)
_HEDGE_PATTERN = re.compile(r"\W*(?:(?:about|approximately|around|roughly|exactly|therefore|thus|etwa|ca)\W+)?")
_DENOMINATORS = {"half": 2, "halves": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "eighth": 8, "tenth": 10}
_FRACTION_WORD_PATTERN = re.compile(rf"(?:\b(a)|(\w+))[ -]({'|'.join(_DENOMINATORS)})s?\b")
_ENGLISH_WORDS = re.compile(r"\b(?:the|is|of|and|are|how|what|has|for|each)\b", re.IGNORECASE)
_DECIMAL_COMMA_WORDS = re.compile(
    r"\b(?:der|die|das|ist|und|ein|eine|wie|für|sind|kostet|le|les|est|et|une|el|los|es|una|que|il|het|een|van)\b",
    re.IGNORECASE,
)


class NumberFormat(AnswerFormat):
    max_value_tokens = 12

    @override
    def describe_value(self) -> str:
        return "the number"

    @override
    def parse_value(self, value: str, reply: str) -> str | None:
        sentence = get_first_sentence(_normalize_text(value))
        clause = _EXPLANATION_PATTERN.split(sentence)[0]
        result = re.split("[=≈]", clause if re.search(r"\d", clause) else sentence)[-1].strip()
        if not re.search(r"\d", result):
            result = _convert_number_words(result)
        matches = list(_NUMBER_PATTERN.finditer(result))
        if not matches or _FRAGMENT_PATTERN.match(result, matches[0].end()):
            return None
        match, lead = matches[0], result[: matches[0].start()]
        # Inside a sentence, a number is the answer only if it is the only one.
        if re.search(r"\bnot\b|n['’]t|√", lead) or (len(matches) > 1 and not _HEDGE_PATTERN.fullmatch(lead)):
            return None
        return _format_match(match, self._uses_decimal_comma(reply))

    @override
    def parse_unmarked(self, lines: list[str]) -> str | None:
        for line in reversed(lines):
            text = _normalize_text(re.sub(r"^\W*(?:step \d+\W|\d+[.)]\s|-\s)", "", line, flags=re.IGNORECASE))
            if matches := list(_NUMBER_PATTERN.finditer(text)):
                return _format_match(matches[-1], self._uses_decimal_comma(" ".join(lines)))
        return self.parse_value(lines[-1], "") if len(lines[-1].split()) <= 3 else None

    def _uses_decimal_comma(self, reply: str) -> bool:
        """Only "1.250" and "1,250" are ambiguous, and the language of the text settles them."""
        text = f"{self.question} {reply}"
        return len(_DECIMAL_COMMA_WORDS.findall(text)) > len(_ENGLISH_WORDS.findall(text))


def parse_exact_number(text: str) -> str | None:
    """Return the canonical form of `text` if it is a number and nothing else."""
    match = _NUMBER_PATTERN.fullmatch(text)
    return _format_match(match, uses_decimal_comma=False) if match else None


def _convert_number_words(text: str) -> str:
    text = _FRACTION_WORD_PATTERN.sub(lambda match: f"{match[2] or 1} / {_DENOMINATORS[match[3]]}", text)
    return str(alpha2digit(alpha2digit(text, "en", threshold=0), "de", threshold=2)).replace(" and ", " ")


def _normalize_text(text: str) -> str:
    text = re.sub("([¼-¾⅐-⅞])", r" \1", clean_value(text)).replace("，", "， ").replace("²", "^2").replace("³", "^3")
    return unicodedata.normalize("NFKC", text).translate(str.maketrans("−–⁄", "--/")).strip()


def _format_match(match: re.Match[str], uses_decimal_comma: bool) -> str | None:
    if match["digits"]:
        if (digits := _remove_grouping(match["digits"], uses_decimal_comma)) is None:
            return None
        number = Fraction(digits)
    else:
        number = int(match["whole"] or 0) + Fraction(int(match["numerator"]), int(match["denominator"]))
    number *= Fraction(10) ** int(match["exponent"] or 0) * _SCALES.get((match["scale"] or "").lower(), 1)
    number = -number if match["sign"] else number
    with localcontext(prec=4 * _MAX_DIGITS):
        decimal = (Decimal(number.numerator) / number.denominator).normalize()
    return f"{decimal:f}" if Fraction(decimal) == number else str(number)


def _remove_grouping(digits: str, uses_decimal_comma: bool) -> str | None:
    """Return `digits` with a decimal point and no separators, or None if they are not one number."""
    compact = re.sub("[ '’]", "", digits)
    separators = re.findall("[.,]", compact)
    if len(compact) > _MAX_DIGITS:
        return None
    if not separators:
        return compact
    head, _, tail = compact.rpartition(separators[-1])
    if len(separators) == 1:
        is_grouping = compact == digits and re.fullmatch(r"[1-9]\d{0,2}", head) and len(tail) == 3
        is_decimal = not is_grouping or (separators[0] == ",") == uses_decimal_comma
    else:
        is_decimal = separators[-1] != separators[0]
    integer = head if is_decimal else compact
    if not re.fullmatch(r"\d*|\d{1,3}([.,]\d{3})+|\d{1,2}(,\d{2})+,\d{3}", integer):
        return None
    return re.sub("[.,]", "", integer) + (f".{tail}" if is_decimal else "")
