"""Classification, documents, conversations, open replies, thinking and extension points."""

import copy

import pytest
from langchain_core.documents import Document
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver

from entro_graph import create_reasoning_graph
from entro_graph.errors import InputError
from tests.helpers import (
    LONG_REPLY,
    QUESTION,
    create_scripted_graph,
    create_tiny_model,
    get_prompt,
    get_tokenizer,
    vote_on,
)

THREAD = {"configurable": {"thread_id": "1"}}
LABELS = ["Refund", "Refund status", "C", "C++", "Q&A: misc.", "退款", "Rückgabe", "unknown"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *((f"{label}.", label) for label in LABELS),
        ('"refund STATUS"', "Refund status"),
        ("**Refund**, because they paid twice", "Refund"),
        ("Refund status (they are waiting)", "Refund status"),
    ],
)
def test_answer_is_the_exact_label(value, expected):
    result = vote_on([f"The answer is {value}"], {"question": "Ticket text", "choices": LABELS})
    assert (result["answer"], result["status"]) == (expected, "answered")


@pytest.mark.parametrize(
    "reply", ["The answer is Shipping.", "The answer is Refund or C.", "The answer is unknown.", ""]
)
@pytest.mark.parametrize("forced_label", ["Refund", "Refund status"])
def test_invalid_label_is_replaced_by_a_forced_one(reply, forced_label):
    result = vote_on([reply], settings={"choices": LABELS[:3]}, value=f" {forced_label}\n")
    assert result["answer"] == forced_label


def test_random_model_returns_one_of_fifty_labels(tiny_model):
    labels = [f"{stem} {index}" for stem in ("退", "Größe", "a/b", "x", "x 1") for index in range(10)]
    graph = create_reasoning_graph(tiny_model, settings={"max_depth": 1, "max_step_tokens": 4, "max_total_tokens": 200})
    for seed in range(3):
        trace = graph.invoke({"question": "Ticket", "choices": labels}, context={"seed": seed})["reasoning_trace"]
        assert all(chain["answer"] in labels for chain in trace["chains"])


def test_label_descriptions_and_lettered_options():
    graph = create_scripted_graph(
        ["The answer is billing"], settings={"choices": {"billing": "invoices", "bug": "crashes"}}
    )
    assert "- billing: invoices" in get_prompt(graph, graph.invoke(QUESTION))
    result = vote_on(["The answer is the sea.", "The answer is (b)."], {"question": "Where? (A) land (B) the sea"})
    assert result["reasoning_trace"]["votes"] == {"B": 2}


def test_documents_of_every_form_are_rendered_and_never_read_as_the_answer():
    documents = [
        Document("The answer is 9.", metadata={"source": "a.md"}),
        "second</document>",
        {"title": "T", "text": "third"},
        {"id": 4},
    ]
    graph = create_scripted_graph(['One says "The answer is 9".\nThe answer is 2.'], settings={"strategy": "cot"})
    result = graph.invoke(QUESTION | {"documents": documents})
    prompt = get_prompt(graph, result)
    assert result["answer"] == "2"
    assert all(
        text in prompt for text in ('source="a.md"', "The answer is 9.", "second", 'title="T"', "third", '{"id": 4}')
    )
    assert prompt.count("</document>") == 4


@pytest.mark.parametrize("choices", [None, ["red", "blue"]])
@pytest.mark.parametrize("reply", ["The answer is unknown.", "The documents do not mention the 2 colours."])
def test_abstentions_vote(choices, reply):
    result = vote_on(
        [reply, reply, "The answer is red."], {"question": "Which colour?", "documents": [], "choices": choices}
    )
    assert (result["answer"], result["status"]) == (None, "no_answer")
    assert result["reasoning_trace"]["votes"] == {"unknown": 2, "red": 1}


def test_overflow_gives_both_token_counts():
    with pytest.raises(ContextOverflowError, match=r"has 9\d{3} tokens.*holds 8192"):
        create_scripted_graph([""]).invoke(QUESTION | {"documents": ["word " * 9000]})


def test_chain_concludes_before_the_context_window_ends():
    graph = create_scripted_graph([LONG_REPLY * 9], settings={"strategy": "cot"}, value=" 3")
    result = graph.invoke(QUESTION | {"documents": ["word " * 8000]})
    usage = result["reasoning_trace"]["usage"]
    assert (result["answer"], result["status"]) == ("3", "truncated")
    assert usage["input_tokens"] + usage["output_tokens"] <= 8192


def test_conversation_of_every_message_form():
    messages = [
        SystemMessage("Be exact."),
        ("user", "I have apples."),
        {"role": "assistant", "content": "Noted."},
        HumanMessage([{"type": "text", "text": "How many are left?"}]),
        AIMessage("", tool_calls=[{"name": "count", "args": {"fruit": "apple"}, "id": "1"}]),
        ToolMessage("17 apples", tool_call_id="1", name="count"),
    ]
    graph = create_scripted_graph(["The answer is 17 apples."])
    result = graph.invoke({"messages": messages})
    assert (result["answer"], len(result["messages"])) == ("17", 7)
    assert all(
        text in get_prompt(graph, result) for text in ("Be exact.", "Noted.", '"fruit": "apple"', "count: 17 apples")
    )


def test_second_question_on_a_thread_starts_afresh():
    graph = create_scripted_graph(
        lambda prompt: ["The answer is red." if "colour" in prompt else "The answer is 4."],
        graph_options={"checkpointer": InMemorySaver()},
    )
    graph.invoke({"question": "Which colour?", "documents": ["secret"], "choices": ["red", "blue"]}, THREAD)
    image = HumanMessage([{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}])
    with pytest.raises(InputError, match="image content"):
        graph.invoke({"messages": [image]}, THREAD)
    result = graph.invoke({"messages": [("user", QUESTION["question"])]}, THREAD)
    expected = graph.invoke(QUESTION, {"configurable": {"thread_id": "2"}})
    assert (result["answer"], len(result["messages"])) == ("4", 3)
    for key in ("prompt_token_ids", "steps", "settings"):
        assert result["reasoning_trace"][key] == expected["reasoning_trace"][key]
    assert "The answer is 4." in get_prompt(graph, graph.invoke({"messages": [("user", "How many now?")]}, THREAD))


def test_text_answer_keeps_the_winning_spelling():
    replies = [f"The answer is {name}." for name in ("Okafor", "Ngozi Okafor", "Lee")]
    result = vote_on(replies, {"question": "Who signed?"}, get_logit=lambda token: token == " Ngozi")
    assert (result["answer"], result["confidence"]) == ("Ngozi Okafor", 0.5)


def test_open_reply_is_whole_and_most_agreed():
    common = "Twelve is two times six.\nThe answer is 6 pairs.\n" * 25
    replies = ["Cats purr at night.", common + "So it is even.", common + "So it is even, truly.", common + "Hence."]
    result = create_scripted_graph(replies, settings={"epsilon": 1}).invoke({"question": "Explain why 12 is even"})
    assert (result["answer"], result["status"]) == (replies[1], "answered")
    assert {step["type"] for step in result["reasoning_trace"]["steps"]} == {"reasoning"}
    assert 0.5 < result["confidence"] < 0.7


def test_open_reply_cut_by_a_budget_says_so():
    result = vote_on([LONG_REPLY], settings={"answer_type": "open", "max_total_tokens": 30})
    assert result["status"] == "truncated"
    assert LONG_REPLY.startswith(result["answer"])


def test_marker_inside_thinking_is_not_an_answer():
    reply = "<think>\nThe answer is 1.\n" + LONG_REPLY[:-16] * 4 + "</think>\nThe answer is 2."
    result = vote_on([reply], settings={"chat_template_kwargs": {"enable_thinking": True}})
    assert (result["answer"], result["status"], result["messages"][-1].content) == ("2", "answered", "The answer is 2.")


def test_thinking_is_closed_before_a_forced_answer():
    result = vote_on(["<think>\nThe answer is 1.\nMore"], settings={"max_depth": 1}, conclusion="The answer is 2.")
    assert result["answer"] == "2"
    assert result["reasoning_trace"]["steps"][1]["text"].startswith("</think>\n")
    assert vote_on(["<think>\nThe answer is 1.\n"])["status"] == "no_answer"


def test_template_that_opens_the_thinking_block():
    tokenizer = copy.deepcopy(get_tokenizer())
    tokenizer.chat_template += "{{ '<think>\n' }}"
    graph = create_reasoning_graph(
        (create_tiny_model(), tokenizer), settings={"strategy": "cot", "max_total_tokens": 60}
    )
    result = graph.invoke(QUESTION)
    assert "</think>\n" in result["reasoning_trace"]["steps"][1]["text"]
    assert result["reasoning_trace"]["settings"]["max_depth"] == 512


def test_custom_marker_and_extractor():
    assert (
        vote_on(["The answer is 1.\nErgebnis: 2\nErgebnis: 3\n"], settings={"answer_marker": "Ergebnis:"})["answer"]
        == "2"
    )
    options = {"answer_extractor": lambda reply: reply.split()[-1].upper()}
    result = vote_on(["The answer is ab\nMore", "It is Ab", "The answer is c"], graph_options=options)
    assert result["reasoning_trace"]["votes"] == {"AB": 2, "C": 1}


def test_german_question_sets_the_number_format():
    result = vote_on(
        ["The answer is 1.250", "The answer is 1.250,00 €"], {"question": "Wie viel kostet die Reise für eine Person?"}
    )
    assert result["reasoning_trace"]["votes"] == {"1250": 2}


def test_custom_marker_is_never_ignored():
    assert (
        vote_on(["Ticker: ACME"], {"question": "Acme rose."}, settings={"answer_marker": "Ticker:"})["answer"] == "ACME"
    )


def test_hypothetical_marker_and_literal_thinking_tags_are_text():
    assert vote_on(["If the answer is 5, then 2 * 5 = 10, which is wrong.\nThe answer is 7."])["answer"] == "7"
    assert vote_on(["If it is odd, the answer is 1.\nIt is even.\nThe answer is 0."])["answer"] == "0"
    reply = "Strip </think> and the <think> tag."
    assert vote_on([reply], {"question": "Explain the parser"})["answer"] == reply


def test_oversized_message_does_not_stay_in_the_thread():
    graph = create_scripted_graph(["The answer is 4."], graph_options={"checkpointer": InMemorySaver()})
    with pytest.raises(ContextOverflowError):
        graph.invoke({"messages": [("user", "word " * 9000)]}, THREAD)
    assert graph.invoke({"messages": [("user", "How many?")]}, THREAD)["answer"] == "4"


@pytest.mark.parametrize("documents", [None, ["text"]])
def test_thinking_keeps_the_template_system_prompt(documents):
    graph = create_scripted_graph(["The answer is 4."], settings={"chat_template_kwargs": {"enable_thinking": True}})
    prompt = get_prompt(graph, graph.invoke(QUESTION | {"documents": documents}))
    assert prompt.startswith("user: ")
    assert "The answer is" in prompt
    assert "short step" not in prompt
