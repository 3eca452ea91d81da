"""Drives the real `langgraph dev`, as Studio does."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from langgraph_sdk import get_sync_client

from tests.helpers import QUESTION
from tests.services import find_free_port, require_value, run_server

ACTIONS = ["deepen", "expand", "stop"]
CONTEXT = {
    "strategy": "entroduction",
    "seed": 2,
    "min_chains": 1,
    "max_step_tokens": 6,
    "max_total_tokens": 600,
    "max_depth": 4,
    "temperature": None,
}


@pytest.fixture(scope="module")
def url(tmp_path_factory, tiny_directory):
    program = require_value(shutil.which("langgraph", path=Path(sys.executable).parent), "the studio extra")
    directory, port = tmp_path_factory.mktemp("studio"), find_free_port()
    shutil.copy(Path(__file__).parents[2] / "langgraph.json", directory)
    environment = os.environ | {
        "ENTRO_GRAPH_MODEL": str(tiny_directory),
        "ENTRO_GRAPH_LIMITS": json.dumps({"max_chains": 4, "max_total_tokens": 800}),
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    url, command = f"http://127.0.0.1:{port}", [program, "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with run_server(command, f"{url}/ok", directory / "server.log", cwd=directory, env=environment):
        yield url


@pytest.fixture
def client(url):
    return get_sync_client(url=url, api_key=None)


@pytest.fixture
def paused_thread(client):
    thread_id = client.threads.create()["thread_id"]
    client.runs.wait(thread_id, "entro_graph", input=QUESTION, context=CONTEXT, interrupt_before=ACTIONS)
    return thread_id


def test_schema_and_drawing(client):
    (assistant,) = client.assistants.search()
    schemas = client.assistants.get_schemas(assistant["assistant_id"])
    assert schemas["input_schema"]["properties"].keys() == {"question", "messages", "documents", "choices"}
    form = schemas["context_schema"]["properties"]
    assert all(field["description"] for field in form.values())
    assert {"strategy", "epsilon"} <= form.keys()
    assert not {"model", "base_url", "api_key"} & form.keys()
    nodes = {node["id"] for node in client.assistants.get_graph(assistant["assistant_id"])["nodes"]}
    assert nodes == {"__start__", "prepare_input", "generate_step", *ACTIONS, "vote", "__end__"}


def test_example_overrides_an_action(url, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["studio_client.py", url])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/studio_client.py"), run_name="__main__")
    assert "Planned: deepen\nTaken: expand" in capsys.readouterr().out


def test_streamed_run(client):
    parts = list(
        client.runs.stream(None, "entro_graph", input=QUESTION, context=CONTEXT, stream_mode=["custom", "values"])
    )
    trace = [part.data for part in parts if part.event == "values"][-1]["reasoning_trace"]
    streamed_ids = {part.data["id"] for part in parts if part.event == "custom" and part.data["event"] == "step"}
    assert streamed_ids == {step["id"] for step in trace["steps"]}
    assert (trace["settings"]["seed"], trace["settings"]["temperature"]) == (2, 0.7)


def test_override_resume_and_fork(client, paused_thread):
    state = client.threads.get_state(paused_thread)
    assert (state["next"], state["values"]["planned_actions"]["0:1"]["action"]) == (["deepen"], "deepen")
    client.threads.update_state(paused_thread, {"steps": {"0:1": {"action": "expand"}}}, as_node="generate_step")
    overridden = client.runs.wait(paused_thread, "entro_graph")["reasoning_trace"]["steps"]
    forked = client.runs.wait(paused_thread, "entro_graph", checkpoint=state["checkpoint"])["reasoning_trace"]["steps"]
    assert [sum(step["parent_id"] == "0:1" for step in steps) for steps in (overridden, forked)] == [2, 1]


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"max_chains": 5}, "operator's limit"),
        ({"chat_template_kwargs": {"padding": "max_length", "max_length": 10**9}}, "not a template variable"),
    ],
)
def test_context_cannot_exceed_the_limits(client, context, message):
    with pytest.raises(Exception, match=message):
        client.runs.wait(None, "entro_graph", input=QUESTION, context=context)


def test_context_cannot_choose_the_model(client, tiny_directory):
    context = CONTEXT | {"model": "other", "base_url": "http://127.0.0.1:9/v1"}
    trace = client.runs.wait(None, "entro_graph", input=QUESTION, context=context)["reasoning_trace"]
    assert (trace["model"], trace["backend"]) == (str(tiny_directory), "paged")


@pytest.mark.parametrize("field", ["settings", "budget", "steps", "progress"])
def test_edited_state_cannot_exceed_the_limits(client, paused_thread, field):
    run = client.threads.get_state(paused_thread)["values"]["run"]
    roots = {
        f"{index}:1": {"id": f"{index}:1", "parent_id": None, "phase": "reasoning", "max_tokens": 4}
        for index in range(1, 9)
    }
    update = {
        "settings": {"run": run | {"settings": run["settings"] | {"max_chains": 500}}},
        "budget": {"run": run | {"budget": run["budget"] | {"total_tokens": 10**6}}},
        "steps": {"steps": roots},
        "progress": {"progress": {"elapsed_seconds": -1e9, "decoded_tokens": 0, "step_count": 1}},
    }[field]
    client.threads.update_state(paused_thread, update, as_node="generate_step")
    with pytest.raises(Exception, match="operator's limit"):
        client.runs.wait(paused_thread, "entro_graph")
