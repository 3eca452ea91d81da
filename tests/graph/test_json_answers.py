import json

import jsonschema
import pytest

from entro_graph import create_reasoning_graph
from entro_graph.errors import SettingsError
from entro_graph.graph import json_requests
from tests.helpers import QUESTION, create_scripted_graph, get_prompt

NODE = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#/$defs/Node"}, {"type": "null"}]}}}
SCHEMAS = [
    {"type": "integer", "minimum": 10, "maximum": 99},
    {"type": "array", "items": {"enum": ["The answer is\n", "é", None]}, "minItems": 2, "maxItems": 3},
    {"type": "object", "properties": {"name": {"type": "string", "maxLength": 5}}, "required": ["name"]},
    {"$defs": {"Node": NODE}, "$ref": "#/$defs/Node"},
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=["integer", "array", "object", "recursive"])
def test_random_model_writes_only_valid_values(tiny_model, schema):
    settings = {"seed": 0, "max_chains": 4, "max_chain_tokens": 200, "max_step_tokens": 10, "answer_schema": schema}
    result = create_reasoning_graph(tiny_model, settings=settings).invoke(QUESTION)
    for chain in result["reasoning_trace"]["chains"]:
        jsonschema.validate(json.loads(chain["answer"]), schema)
    assert result["answer"] in result["reasoning_trace"]["votes"]


def test_value_may_take_the_rest_of_the_budget():
    value = json.dumps([1] * 100)
    settings = {"strategy": "cot", "answer_schema": {"type": "array"}, "max_total_tokens": 340}
    assert create_scripted_graph([f"The answer is {value}"], settings=settings).invoke(QUESTION)["answer"] == value


def test_max_time_bounds_an_endless_value(tiny_model, monkeypatch):
    monkeypatch.setattr(json_requests, "JSON_GRACE_SECONDS", 0.05)
    settings = {
        "strategy": "cot",
        "max_time": 0.01,
        "answer_schema": {"type": "array", "minItems": 999, "items": {"const": 1}},
    }
    result = create_reasoning_graph(tiny_model, settings=settings).invoke(QUESTION)
    assert (result["status"], result["reasoning_trace"]["finish_reason"]) == ("no_answer", "max_time")


@pytest.mark.parametrize(
    ("last_line", "expected"), [('{"day": "2027-02-09"}', "2027-02-09"), ('{"day": "9 Feb"}', "2000-01-01")]
)
def test_unmarked_last_line_counts_only_if_it_is_valid(last_line, expected):
    settings = {"answer_schema": {"type": "object", "properties": {"day": {"type": "string", "format": "date"}}}}
    graph = create_scripted_graph(
        [f"It is in February.\n{last_line}"], settings=settings | {"strategy": "cot"}, value='{"day": "2000-01-01"}'
    )
    result = graph.invoke(QUESTION)
    assert json.loads(result["answer"]) == {"day": expected}
    assert "YYYY-MM-DD" in get_prompt(graph, result)


def test_chain_with_no_marker_gets_a_forced_value():
    graph = create_scripted_graph(["I am done here."], settings={"answer_schema": {"type": "array"}}, value=" [1, 2]")
    result = graph.invoke(QUESTION)
    assert (result["answer"], result["status"]) == ("[1, 2]", "answered")


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "list"}, "not a JSON Schema"),
        ({"items": {"$ref": "http://127.0.0.1:9/schema"}}, "does not point into the schema"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "No value can be written"),
    ],
)
def test_bad_schema_names_the_cause(tiny_model, schema, message):
    with pytest.raises(SettingsError, match=message):
        create_reasoning_graph(tiny_model).invoke(QUESTION, context={"answer_schema": schema})
