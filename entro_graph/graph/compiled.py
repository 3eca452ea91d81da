"""The compiled graph: it ties each call to a decoder run, and lifts LangChain's recursion and thread limits."""

import uuid
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, contextmanager
from typing import Any, cast, override

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_config_list, var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command
from pydantic import BaseModel

from entro_graph.errors import SettingsError
from entro_graph.graph.cancellation import RunGroup
from entro_graph.graph.inputs import validate_input
from entro_graph.graph.parent import trim_history
from entro_graph.graph.preparation import RunPreparer
from entro_graph.graph.state import ReasoningContext
from entro_graph.settings import parse_model

RUN_ID_KEY = "__entro_graph_run_id"
_GROUP_KEY = "__entro_graph_run_group"
_BATCH_CONCURRENCY = 64
_RECURSION_LIMIT = 10**9  # LangGraph's server stores it in 32 bits

type _Configs = RunnableConfig | Sequence[RunnableConfig] | None


class _ToolInput(BaseModel):
    question: str
    documents: list[Any] | None = None
    choices: list[str] | dict[str, str] | None = None


class ReasoningGraph(CompiledStateGraph[Any, Any, Any, Any]):
    def __init__(self, *, preparer: RunPreparer, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.preparer = preparer

    @override
    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return trim_history(super().invoke(input, config, **kwargs), config)

    @override
    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        return trim_history(await super().ainvoke(input, config, **kwargs), config)

    @override
    def stream(
        self, input: Any, config: RunnableConfig | None = None, *, context: Any = None, **kwargs: Any
    ) -> Iterator[Any]:
        context, run_id = self._validate_call(input, context), uuid.uuid4().hex
        decoder = self.preparer.model.decoder
        config = _configure_run(config, run_id)
        group = RunGroup(decoder, parent=config["configurable"].get(_GROUP_KEY))
        chunks = super().stream(input, config, context=context, **kwargs)
        group.add_run(run_id)
        yield from group.iterate_chunks(chunks)

    @override
    async def astream(
        self, input: Any, config: RunnableConfig | None = None, *, context: Any = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        context, run_id = self._validate_call(input, context), uuid.uuid4().hex
        chunks = super().astream(input, _configure_run(config, run_id), context=context, **kwargs)
        async with aclosing(cast("Any", chunks)):
            try:
                async for chunk in chunks:
                    yield chunk
            finally:
                self.preparer.model.decoder.release_run(run_id)

    @override
    def batch(self, inputs: list[Any], config: _Configs = None, **kwargs: Any) -> list[Any]:
        group = RunGroup(self.preparer.model.decoder)
        with group.cancel_on_interrupt():
            return super().batch(inputs, configure_batch(config, len(inputs), group), **kwargs)

    @contextmanager
    def group_calls(self) -> Iterator[RunnableConfig]:
        """Yield a config for calls from other threads. Leaving the block cancels their decoding, later calls too."""
        group = RunGroup(self.preparer.model.decoder)
        try:
            yield {"configurable": {_GROUP_KEY: group}}
        finally:
            group.release_runs()

    @override
    def batch_as_completed(self, inputs: Sequence[Any], config: _Configs = None, **kwargs: Any) -> Iterator[Any]:
        group = RunGroup(self.preparer.model.decoder)
        configs = configure_batch(config, len(inputs), group)
        return group.iterate_chunks(super().batch_as_completed(inputs, configs, **kwargs))

    @override
    async def abatch(self, inputs: list[Any], config: _Configs = None, **kwargs: Any) -> list[Any]:
        return await super().abatch(inputs, configure_batch(config, len(inputs)), **kwargs)

    @override
    def as_tool(self, args_schema: type[BaseModel] | None = None, **kwargs: Any) -> BaseTool:
        # LangChain would infer a schema in which every input key is required.
        return super().as_tool(args_schema or (None if kwargs.get("arg_types") else _ToolInput), **kwargs)

    def _validate_call(self, values: Any, context: Any) -> BaseModel | None:
        """Fail before anything is checkpointed, and return the context as a `ReasoningContext`."""
        if context is not None and not isinstance(context, (Mapping, BaseModel)):
            raise SettingsError(f"context must be a dict or ReasoningSettings, not {type(context).__name__}.")
        parsed = None if context is None else parse_model(ReasoningContext, context)
        if values is not None and not isinstance(values, Command):
            messages = validate_input(values)
            overrides = parsed.model_dump(exclude_none=True) if parsed else {}
            self.preparer.resolve_settings(overrides, values.get("choices"))
            if self.checkpointer and messages:
                self.preparer.validate_messages(messages, overrides)
        return parsed


def _add_configurable(config: RunnableConfig, key: str, value: object) -> RunnableConfig:
    # An explicit `configurable` replaces the inherited one, which ties a subgraph to its parent.
    inherited = config.get("configurable") or (var_child_runnable_config.get() or {}).get("configurable", {})
    return {**config, "configurable": {**inherited, key: value}}


def _configure_run(config: RunnableConfig | None, run_id: str) -> RunnableConfig:
    return {**_add_configurable(config or {}, RUN_ID_KEY, run_id), "recursion_limit": _RECURSION_LIMIT}


def configure_batch(configs: _Configs, length: int, group: RunGroup | None = None) -> list[RunnableConfig]:
    return [
        _add_configurable(config, _GROUP_KEY, group)
        | {"max_concurrency": config.get("max_concurrency") or _BATCH_CONCURRENCY}
        for config in get_config_list(configs, length)
    ]
