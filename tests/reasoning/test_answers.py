import random

import pytest

from entro_graph.reasoning.answers import FORMATS, extract_answer
from entro_graph.reasoning.answers.detection import detect_answer_type
from entro_graph.reasoning.answers.short_text import TextFormat

NUMBER_VALUES = {
    "0.75": ["0.75", ".750", "3/4", r"\frac{3}{4}", r"$\dfrac34$", "¾", "0,75"],
    "4300": [
        "$4,300",
        "4 300",
        "**4,300.00** dollars",
        r"\boxed{4{,}300}",
        "4.3 thousand",
        "43 * 100 = 4300 km",
        "4.3e3",
    ],
    "-7": ["-7", "−7 degrees", "- 7", "-$7", "negative seven"],
    "2.5": [
        "2 1/2",
        r"2\frac{1}{2}",
        "2½ cups",
        "two and a half",
        "that she needs 2.5 cups",
        "about 2.5 cups for 3 days",
    ],
    "1/3": ["2/6", "one third", "a third"],
    "41": ["forty-one", "41%", r"\(41\%\)", "41, over 2 weeks", "41 (since 40 + 2 = 42)", "\n41", "４１。", "41 m²"],
    "1250.5": ["1.250,50 €", "1,250.50"],
    "123456789012345678901": ["123456789012345678901"],
    None: [
        "N.",
        "not 5",
        "5 or 6",
        "8 * 7",
        "unknown",
        "1.2.3",
        "180,15,240",
        "1/0",
        "2x + 3",
        r"\sqrt{2}",
        r"2\pi",
        "2 hours 30 minutes",
        "found by adding 3",
        "that 3 boxes hold 24",
    ],
}


@pytest.mark.parametrize(
    ("value", "expected"), [(value, key) for key, values in NUMBER_VALUES.items() for value in values]
)
def test_number_spellings(value, expected):
    assert extract_answer(f"We had 99 at first.\nThe answer is {value}", "number") == expected


@pytest.mark.parametrize(
    ("answer_type", "text", "expected"),
    [
        ("number", "Then 9-2 leaves her $7.50 in cash.", "7.5"),
        ("number", "The answer is 3. Sorry, the answer is 4.", "4"),
        ("number", "#### 21\nQ: And 1 + 1?\n#### 2", "21"),
        ("number", "So \\boxed{6} remain after 2 days.", "6"),
        ("number", "<think>the answer is 1</think>That makes 2.", "2"),
        ("number", "<think>the answer is 1", None),
        ("number", "Let us start by counting them all.", None),
        ("number", "Das sind zusammen die Kosten.\nDie Antwort ist 1.250 Euro.", "1250"),
        ("number", "The rod is long.\nThe answer is 1.250 metres.", "1.25"),
        ("number", "所以答案是3.5万。", "35000"),
        ("number", 'The note says "the answer is 9", but we count 4.', "4"),
        ("number", "", None),
        ("number", "The answer isn't 5.", None),
        ("text", "The answer is in the second document.", None),
        ("yes_no", "The answer is yes and no", None),
        ("choice", "The answer is C, although A is close.", "C"),
        ("choice", "**Answer:** (e)", "E"),
        ("choice", "The answer is A.", "A"),
        ("choice", "The answer is a shop.", None),
        ("choice", "The answer is A or B.", None),
        ("choice", "A library is quiet.", None),
        ("choice", "Option (D) fits best.", "D"),
        ("yes_no", "No wonder, so the answer is Yes!", "yes"),
        ("yes_no", "No, it floats.", "no"),
        ("yes_no", "No mammal has gills", None),
        ("yes_no", "The answer is not known.", None),
        ("text", 'The answer is **"The Nile"**.', "nile"),
        ("text", "The answer is St. Louis. It lies on a river.", "st louis"),
        ("text", "The answer is C++.", "c++"),
        ("text", "Answer: Zürich", "zürich"),
    ],
)
def test_extraction(answer_type, text, expected):
    assert extract_answer(text, answer_type) == expected


@pytest.mark.parametrize("answer_type", FORMATS)
def test_arbitrary_text_never_raises(answer_type):
    generator = random.Random(0)
    pieces = [
        *'019.,/ -$%{}()\n"*e^',
        "\\frac",
        "\\boxed{",
        "\\sqrt",
        "\\text",
        "The answer is ",
        "A",
        "9" * 5000,
        "万",
    ]
    for _ in range(500):
        answer = extract_answer("The answer is " + "".join(generator.choices(pieces, k=8)), answer_type)
        assert answer is None or answer.strip()


@pytest.mark.parametrize(
    ("answers", "group_count"),
    [
        (["Okafor", "Ngozi Okafor", "Dr. Ngozi Okafor"], 1),
        (["the Nile", "Nile", "nile"], 1),
        (["1,000", "1000"], 1),
        (["is legal", "is not legal", "legal"], 3),
        (["Legal", "Not Legal"], 2),
        (["Virginia", "West Virginia"], 2),
        (["Okafor", "Ngozi Okafor", "Chidi Okafor"], 3),
        (["days", "5 days", "15 days"], 3),
        (["C", "C++", "C#"], 3),
    ],
)
def test_text_grouping(answers, group_count):
    assert len(set(TextFormat().group_answers(answers).values())) == group_count


QUESTIONS = {
    "number": [
        "What is 17 * 23?",
        "Convert 5 miles to km.",
        "What's the square root of 144?",
        "Give me the total of 4, 5 and 6.",
        "A car covers 90 km in 2 hours. How fast, in km/h, does it go?",
        "Can you tell me how many legs a spider has?",
        "Wie viele Äpfel bleiben übrig?",
        "小明还剩多少个苹果？",
    ],
    "choice": ["Where do fish live? (A) sea (B) desert", "Pick one.\nA. red\nB. blue"],
    "yes_no": ["Can you boil an egg in a kettle?", "If it rains, is the road wet?", "Ist Wien groß?", "鲸鱼是鱼吗？"],
    "text": [
        "Who won in 1998 and 2018?",
        "Is it red or blue?",
        "And what is its currency?",
        "Tell me the capital of Peru.",
        "What is the derivative of x^2 + 3x?",
        "Will Smith starred in which 1997 film?",
        "How long is the warranty?",
        "What is the capital of Peru?",
    ],
    "open": [
        "Explain why 12 is even",
        "Why is the sky blue?",
        "Could you please summarize this? It had 3 parts and 2 authors.",
        "Write a function that adds 1 and 2.",
        "What is the difference between TCP and UDP?",
        "Hello there",
        "Translate 'How many apples?' into French.",
        "Erkläre die Gezeiten.",
    ],
}


@pytest.mark.parametrize(("question", "expected"), [(text, key) for key, texts in QUESTIONS.items() for text in texts])
def test_answer_type_detection(question, expected):
    assert detect_answer_type(question) == expected
