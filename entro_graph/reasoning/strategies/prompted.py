"""Baselines that change only the prompt of one greedy chain."""

from typing import override

from entro_graph.reasoning.strategies.base import register_strategy
from entro_graph.reasoning.strategies.baselines import ChainOfThought
from entro_graph.settings import ReasoningSettings

# Each example is a question, its steps and its answer.
_ARITHMETIC_EXAMPLES = (
    (
        "A club books 3 coaches at $240 each. It sells 90 tickets at $12, but refunds a sixth of them in full. "
        "A sponsor pays a quarter of the coach bill. How many dollars are left?",
        "The coaches cost 3 * 240 = 720 dollars.\nThe sponsor pays 720 / 4 = 180 dollars.\n"
        "So the club pays 720 - 180 = 540 dollars.\nIt refunds 90 / 6 = 15 tickets.\n"
        "That leaves 90 - 15 = 75 tickets.\nThey bring in 75 * 12 = 900 dollars.\n"
        "The club is left with 900 - 540 = 360 dollars.",
        "360",
    ),
    (
        "Ines reads 20 pages on Monday, twice as many on Tuesday, and 5 fewer on Wednesday than on Tuesday. "
        "Her book has 275 pages. She spreads the rest evenly over 4 days, at 3 minutes a page. "
        "How many minutes does she read on each of those days?",
        "On Monday she reads 20 pages.\nOn Tuesday she reads 2 * 20 = 40 pages.\n"
        "On Wednesday she reads 40 - 5 = 35 pages.\nSo far that is 20 + 40 + 35 = 95 pages.\n"
        "There are 275 - 95 = 180 pages left.\nEach remaining day has 180 / 4 = 45 pages.\n"
        "They take 45 * 3 = 135 minutes.",
        "135",
    ),
)
_YES_NO_EXAMPLE = (
    "Could someone walk the length of Portugal in one weekend?",
    "Portugal is about 560 km long.\nA weekend has 48 hours.\nA fast walker covers about 6 km in an hour.\n"
    "Without any rest, that is 48 * 6 = 288 km.\n288 km is far less than 560 km.",
    "no",
)
_CHOICE_EXAMPLE = (
    "Where does bread stay edible for three months?\n(A) oven\n(B) freezer\n(C) table\n(D) lunch box",
    "Bread spoils through mould.\nMould grows within days at room temperature.\n"
    "A table, a lunch box and an idle oven are all at room temperature.\nA hot oven would burn the bread.\n"
    "Freezing stops mould for months.",
    "B",
)
_EXAMPLES = {"yes_no": (_YES_NO_EXAMPLE,), "choice": (_CHOICE_EXAMPLE,)}


@register_strategy
class ComplexChainOfThought(ChainOfThought):
    """Complexity-based prompting (Fu et al. 2023): worked examples with many steps."""

    name = "complex_cot"

    @override
    def get_instruction(self, settings: ReasoningSettings) -> str:
        examples = [
            f"Question: {question}\n{steps}\n{settings.answer_marker} {answer}."
            for question, steps, answer in _EXAMPLES.get(settings.answer_type, _ARITHMETIC_EXAMPLES)
        ]
        return "\n\n".join(["Worked examples:", *examples, "Reason in as much detail, with one step per line."])


@register_strategy
class SelfTalk(ChainOfThought):
    """Self-talk (Shwartz et al. 2020): the model asks and answers its own clarifying questions."""

    name = "self_talk"

    @override
    def get_instruction(self, settings: ReasoningSettings) -> str:
        return (
            "Ask yourself the clarifying questions that lead to the solution, and reply to each. Write each "
            'question on a line that starts with "Ask:", and its reply on a line that starts with "Reply:".'
        )
