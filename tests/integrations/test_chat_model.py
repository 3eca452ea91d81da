import asyncio
import json
from typing import Annotated, NotRequired, TypedDict

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware.summarization import DEFAULT_SUMMARY_PROMPT
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, ValidationError

from entro_graph import ChatEntro, EscalationMiddleware
from entro_graph.errors import InputError, SettingsError
from entro_graph.testing import ScriptedDecoder
from tests.helpers import LONG_REPLY

QUESTION = "How many apples are left?"
MESSAGES = {"messages": [("user", QUESTION)]}
NO_CALL = 'I know enough.\nThe answer is {"name": "answer_user"}'


class Order(BaseModel):
    item: str
    count: int


@tool
def count_fruit(kind: str) -> int:
    """Count the fruit of a kind."""
    return len(kind)


def create_chat(replies, chain_count=3, **options):
    settings = {"strategy": "self_consistency", "max_chains": chain_count, "seed": 0}
    return ChatEntro(model=ScriptedDecoder(replies).as_model(), settings=settings, **options)


def write_call(**arguments):
    return f"I need a tool.\nThe answer is {json.dumps({'name': 'count_fruit', 'arguments': arguments})}"


def get_agent_replies(prompt):
    if "You can call" not in prompt:
        return ['The answer is {"item": "fruit", "count": 9}' if "schema" in prompt else "5 + 4 = 9\nThe answer is 9."]
    kind = {0: "apple", 1: "pear"}.get(prompt.count("Result of count_fruit"))
    return [write_call(kind="plum"), write_call(kind=kind), write_call(kind=kind)] if kind else [NO_CALL]


def test_reply_separates_reasoning_from_the_answer():
    chat = create_chat(
        ["Seven remain here.\nThe answer is 7.", "The answer is 8.", "Seven remain here.\nThe answer is 7."]
    )
    reply = chat.invoke(QUESTION)
    assert reply.content_blocks == [
        {"type": "reasoning", "reasoning": "Seven remain here.\nThe answer is 7."},
        {"type": "text", "text": "7"},
    ]
    assert (reply.response_metadata["confidence"], reply.response_metadata["status"]) == (0.5, "answered")
    assert reply.usage_metadata["output_tokens"] == 31
    assert chat.profile["max_input_tokens"] == 8192


def test_open_reply_is_text_and_thinking_is_reasoning():
    reply = create_chat(["<think>Be brief.</think>\nRain falls."]).invoke("Write a poem.")
    assert [block.get("reasoning") or block["text"] for block in reply.content] == ["Be brief.", "Rain falls."]


def test_stop_ends_an_open_reply_but_not_reasoning():
    reply = create_chat(["Action: search\nObservation: " + LONG_REPLY], 1).invoke("Explain it.", stop=["Observation:"])
    assert (reply.text, reply.usage_metadata["output_tokens"]) == ("Action: search", 6)
    assert create_chat([LONG_REPLY], stop=["\n"]).invoke(QUESTION).text == "7"


def test_max_tokens_bounds_each_chain():
    reply = create_chat([LONG_REPLY], max_tokens=10).invoke("Explain it.")
    assert 0 < reply.usage_metadata["output_tokens"] <= 3 * 10
    assert reply.response_metadata["finish_reason"] == "length"


def test_temperature_zero_does_not_count_copies_as_agreement():
    assert create_chat([LONG_REPLY], temperature=0).invoke(QUESTION).response_metadata["confidence"] == 0.5


def test_cache_key_covers_every_setting():
    cache, model = InMemoryCache(), ScriptedDecoder([LONG_REPLY]).as_model()
    variants = [
        {},
        {"settings": {"epsilon": 0.1}},
        {"temperature": 0.2},
        {"top_k": 3},
        {"include_reasoning": False},
        {"max_tokens": 90},
        {"stop": ["x"]},
    ]
    for options in variants * 2:
        ChatEntro(model=model, cache=cache, **options).invoke(QUESTION)
    ChatEntro(model=model, cache=cache).invoke(QUESTION, max_chains=2)
    assert len(cache._cache) == len(variants) + 1


def test_unknown_arguments_are_errors():
    with pytest.raises(ValidationError, match="max_chain"):
        create_chat([""], max_chain=2)
    with pytest.raises(ValidationError, match=r"1 validation error(?s:.*)effort='x'"):
        create_chat([""], effort="x")
    with pytest.raises(SettingsError, match="unknown setting 'model'"):
        create_chat([""]).invoke(QUESTION, model="other")
    with pytest.raises(InputError, match="tool_choice='other'"):
        create_chat([""]).bind_tools([count_fruit], tool_choice="other")


def test_chains_vote_on_valid_canonical_json():
    values = ['{"item": "tea", "count": 2}', '{"count":2.0,\n"item":"tea"}', '{"item": "jam", "count": 1}']
    replies = [f"The answer is {value}" for value in [*values, *['{"item": "tea"}'] * 3, "{broken"]]
    result = create_chat(replies, 7, include_trace=True).with_structured_output(Order, include_raw=True).invoke("Order")
    assert result["parsed"] == Order(item="tea", count=2)
    votes = result["raw"].response_metadata["reasoning_trace"]["votes"]
    assert votes == {'{"count": 2, "item": "tea"}': 2, '{"count": 1, "item": "jam"}': 1}


class Note(TypedDict):
    text: Annotated[str | None, ..., "What was said"]
    author: NotRequired[str]


NUMBERS = {"title": "Numbers", "type": "array", "items": {"type": "integer"}}


@pytest.mark.parametrize(
    ("schema", "invalid", "expected"),
    [
        (NUMBERS, ["a"], [1]),
        ({"type": "json_schema", "json_schema": {"name": "numbers", "schema": NUMBERS}}, {}, [1]),
        (list[int], ["a"], [1]),
        (Note, {}, {"text": None}),
    ],
)
def test_each_form_of_a_schema_applies_whole(schema, invalid, expected):
    chat = create_chat([f"The answer is {json.dumps(value)}" for value in (invalid, invalid, expected)])
    assert chat.with_structured_output(schema).invoke("List them.") == expected


def test_tools_keep_their_own_definitions():
    def describe_tool(name, key, kind):
        parameters = {"properties": {"value": {"$ref": f"#/{key}/Item"}}, key: {"Item": {"type": kind}}}
        return {"type": "function", "function": {"name": name, "parameters": parameters}}

    tools = [
        describe_tool("a", "$defs", "string"),
        describe_tool("b", "$defs", "integer"),
        describe_tool("c", "definitions", "null"),
    ]
    calls = [{"name": "a", "arguments": {"value": value}} for value in (1, 1, "text")]
    reply = create_chat([f"The answer is {json.dumps(call)}" for call in calls]).bind_tools(tools).invoke("Go.")
    assert reply.tool_calls[0]["args"] == {"value": "text"}


def test_call_cut_off_by_max_tokens_is_not_replaced_by_a_guess():
    chat = create_chat(
        lambda prompt: [write_call(kind="red " * 99) if "You can call" in prompt else "The answer is 2."], max_tokens=40
    )
    reply = chat.bind_tools([count_fruit]).invoke(QUESTION)
    assert (reply.text, reply.tool_calls) == ("", [])
    assert (reply.response_metadata["status"], reply.response_metadata["finish_reason"]) == ("no_answer", "length")


@pytest.mark.parametrize(
    "messages",
    [
        "How much do two lamps cost? Reply as JSON.",
        [("system", "Always reply in YAML."), ("user", QUESTION)],
        "What is the capital of France, and how many people live there?",
        DEFAULT_SUMMARY_PROMPT.format(messages=QUESTION),
    ],
    ids=["format", "system", "two questions", "summary"],
)
def test_prompt_that_a_short_answer_would_not_satisfy_gets_the_whole_reply(messages):
    assert create_chat([LONG_REPLY]).invoke(messages).text == LONG_REPLY


def test_structured_output_with_no_valid_chain_raises():
    with pytest.raises(OutputParserException):
        list(create_chat(["The answer is {}"]).with_structured_output(Order.model_json_schema()).stream("Order"))


@pytest.mark.parametrize("response_format", [None, Order])
def test_agent_makes_two_calls_and_streams_each_reply_once(response_format):
    saver, config = InMemorySaver(), {"configurable": {"thread_id": "1"}}
    chat = create_chat(get_agent_replies)
    agent = create_agent(chat, [count_fruit], response_format=response_format, checkpointer=saver)
    chunks = [chunk for _, (chunk, _) in agent.stream(MESSAGES, config, stream_mode="messages", subgraphs=True)]
    state = agent.get_state(config).values
    assert [call["args"] for message in state["messages"][1::2] for call in message.tool_calls] == [
        {"kind": "apple"},
        {"kind": "pear"},
    ]
    assert state.get("structured_response") == (response_format and Order(item="fruit", count=9))
    assert [chunk.text for chunk in chunks if chunk.text] == ["5", "4", state["messages"][-1].text]
    assert [*saver.storage["1"]] == [""]  # no tree in the agent's checkpoints


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(("values", "expected"), [([7, 7, 7], "7"), ([7, 7, 8], "strong"), (["unknown"] * 3, "strong")])
def test_middleware_escalates_an_unsure_reply_and_streams_only_the_kept_one(values, expected, is_async):
    middleware = EscalationMiddleware(GenericFakeChatModel(messages=iter(["strong"])))
    agent = create_agent(create_chat([f"The answer is {value}." for value in values]), middleware=[middleware])

    async def collect_chunks():
        return [item async for item in agent.astream(MESSAGES, stream_mode="messages")]

    items = asyncio.run(collect_chunks()) if is_async else agent.stream(MESSAGES, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in items) == expected
