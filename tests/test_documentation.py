"""Runs the examples, and the Python blocks of the docs, with a scripted model in place of the default one."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest

from entro_graph import LoadedModel, ReasoningSettings
from entro_graph.graph import builder
from entro_graph.integrations import chat_model
from entro_graph.models import loading
from entro_graph.testing import ScriptedDecoder

ROOT = Path(__file__).parents[1]
PAGES = [path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if "```python" in path.read_text()]
EXPECTED_OUTPUTS = {
    "agent_with_tools.py": "get_price({'item': 'lamp'})\n-> 14",
    "pipeline.py": "Bug",
    "reasoning_tool.py": "Answer: 14\nConfidence",
    "studio_client.py": None,  # test_studio.py runs it against the server
    "custom_strategy.py": "-> 14",
    "document_questions.py": "-> 14 (answered)\nWho founded the library? -> None (no_answer)",
    "ticket_triage.py": "photo. -> Bug",
}


def get_replies(prompt):
    if "You can call" in prompt:
        call = {"name": "get_price", "arguments": {"item": "lamp"}}
        return [f"The answer is {json.dumps({'name': 'answer_user'} if 'Result of' in prompt else call)}"]
    if "this schema" in prompt:
        return ['The answer is {"total": 14}']
    value = "Bug" if "Bug" in prompt else "unknown" if "Who " in prompt else "14"
    return [f"Let us look at this.\nThe answer is {value}."]


@pytest.fixture(autouse=True)
def replace_named_models(monkeypatch):
    def load_scripted_model(model=None, **_):
        return model if isinstance(model, LoadedModel) else ScriptedDecoder(get_replies).as_model()

    for module in (builder, chat_model, loading):
        monkeypatch.setattr(module, "load_model", load_scripted_model)


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(ROOT.glob("examples/*.py")) if EXPECTED_OUTPUTS[path.name]],
    ids=lambda path: path.name,
)
def test_example_prints_its_result(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [path.name])
    runpy.run_path(str(path), run_name="__main__")
    assert EXPECTED_OUTPUTS[path.name] in capsys.readouterr().out


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_python_blocks_run(path):
    namespace = {}
    for block in re.findall(r"```python\n(.*?)```", path.read_text(), re.DOTALL):
        exec(block, namespace)
    assert namespace["result"]["status"] == "answered"


def test_every_setting_is_documented():
    text = (ROOT / "docs/settings.md").read_text()
    assert [name for name in ReasoningSettings.model_fields if f"`{name}`" not in text] == []
