"""LangChain's standard suites. The skipped tests need media input, a second model, serialization or cassettes."""

import os
from functools import cache

import pytest
from langchain_tests import integration_tests, unit_tests

from entro_graph import ChatEntro, create_reasoning_tool, load_model
from entro_graph.testing import ScriptedDecoder
from tests.helpers import SMALL_MODEL, create_scripted_graph

MODEL_NAME = os.environ.get("ENTRO_GRAPH_TEST_MODEL", SMALL_MODEL)


@cache
def get_model():
    return load_model(MODEL_NAME)


class TestChatModelUnit(unit_tests.ChatModelUnitTests):
    chat_model_class = ChatEntro

    @property
    def chat_model_params(self):
        return {"model": ScriptedDecoder(["Hello."]).as_model()}


class TestChatModelIntegration(integration_tests.ChatModelIntegrationTests):
    chat_model_class = ChatEntro
    supports_json_mode = True
    supports_model_override = False  # an instance holds one model's weights

    @property
    def chat_model_params(self):
        return {"model": get_model(), "settings": {"seed": 1, "max_chains": 2}, "max_tokens": 160}

    @pytest.mark.xfail(MODEL_NAME == SMALL_MODEL, reason="The small model answers without calling an optional tool.")
    @pytest.mark.parametrize("model", [{}, {"output_version": "v1"}], indirect=True)
    def test_agent_loop(self, model):
        super().test_agent_loop(model)


class ToolSuite:
    @property
    def tool_constructor(self):
        return create_reasoning_tool(create_scripted_graph(["The answer is 4."]))

    @property
    def tool_invoke_params_example(self):
        return {"question": "What is 2 + 2?"}


class TestToolUnit(ToolSuite, unit_tests.ToolsUnitTests):
    pass


class TestToolIntegration(ToolSuite, integration_tests.ToolsIntegrationTests):
    pass
