import pytest

from tests.helpers import vote_on

PADDING = "word " * 48


def split_steps(reply, **settings):
    return [step["text"] for step in vote_on([reply], settings=settings)["reasoning_trace"]["steps"] if step["text"]]


@pytest.mark.parametrize(
    "steps",
    [
        ["She has 3 pens.\n", "He has 4 pens.\n", "The answer is 7.\n"],
        ["Ok.\nShe has 3 pens.\n", "The answer is 3."],
        ["Step 1:\nCount the pens.\n", "\n### Step 2 is next\n**Add them up**\nWe get 7.\n", "Done"],
        ["The total is:\n\\[\n3 + 4 = 7\n\\]\n", "Done"],
        [f"{PADDING}costs 3.50 for Dr. Lee, e.g. on Monday.", " Then more"],
        [f"{PADDING}\n", "1. Count them. Add them.\n", "Done"],
        [f"{PADDING}the answer is 14. No, the answer is 16.\n"],
        [f"{PADDING}一共有七个。", "完"],
        [f"{PADDING}kostet z. B. ca. 1.250,50 Euro.", " Ende"],
    ],
)
def test_steps_end_at_lines_and_long_sentences(steps):
    assert split_steps("".join(steps)) == steps


@pytest.mark.parametrize("max_step_tokens", [8, 66])
def test_token_limit_does_not_split_a_number(max_step_tokens):
    steps = split_steps("word " * (max_step_tokens - 3) + "12,345 more words", max_step_tokens=max_step_tokens)
    assert any("12,345" in step for step in steps)
