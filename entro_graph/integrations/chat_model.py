"""`ChatEntro`."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, Self, override

from langchain_core.language_models import BaseChatModel, LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda, RunnableMap, RunnablePassthrough
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, Field, PrivateAttr, SecretStr, model_validator

from entro_graph.graph.builder import create_reasoning_graph
from entro_graph.graph.compiled import ReasoningGraph, configure_batch
from entro_graph.integrations.chat_turn import ChatTurn
from entro_graph.integrations.nesting import hide_inner_messages
from entro_graph.integrations.replies import ReplyContents, split_into_chunks
from entro_graph.integrations.structured_output import create_json_schema, describe_for_tracing, parse_structured_reply
from entro_graph.integrations.tool_calls import select_tools
from entro_graph.models.loading import load_model
from entro_graph.settings import DEFAULT_MODEL, ReasoningSettings, parse_model, parse_settings

_SETTING_NAMES = {"temperature": "temperature", "max_tokens": "max_chain_tokens", "timeout": "max_time", "stop": "stop"}
# Output always follows the schema, and a reply holds at most one call.
_IGNORED_ARGUMENTS = {"strict", "parallel_tool_calls", "stream", "ls_structured_output_format"}


class ChatEntro(BaseChatModel):
    """A chat model whose reply is the vote of a reasoning tree. Any setting can be a keyword, here or in a call."""

    model_config = ConfigDict(extra="forbid")

    model: Any = Field(default=DEFAULT_MODEL, exclude=True, repr=False)
    """Anything that `load_model` accepts or returns."""
    settings: ReasoningSettings = Field(default_factory=ReasoningSettings)
    temperature: float | None = None
    """0 runs one greedy chain, since more would be copies of it."""
    max_tokens: int | None = None
    """Upper bound on each chain, its reasoning included."""
    stop: list[str] | None = None
    timeout: float | None = None
    """Seconds after which answers are forced."""
    include_reasoning: bool = True
    """Puts the winning chain in a `reasoning` content block."""
    include_trace: bool = False
    """Adds `reasoning_trace` to `response_metadata`."""
    streaming: bool = False
    base_url: str | None = Field(default=None, repr=False)
    api_key: SecretStr | None = None
    max_retries: int | None = None
    """With `base_url` and `api_key`, an option of `load_model` for an inference server."""

    _graph: ReasoningGraph = PrivateAttr()

    @model_validator(mode="before")
    @classmethod
    def _collect_settings(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Accept each setting as a keyword, as a call does."""
        names = values.keys() & ReasoningSettings.model_fields.keys() - cls.model_fields.keys()
        settings = parse_settings(values.get("settings")) | {name: values[name] for name in names}
        fields = {name: value for name, value in values.items() if name not in names}
        return fields | {"settings": parse_model(ReasoningSettings, settings)}

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        self.settings.override(**self._get_overrides({}))
        return self

    @override
    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        server_options: dict[str, Any] = {"base_url": self.base_url, "max_retries": self.max_retries}
        server_options["api_key"] = self.api_key and self.api_key.get_secret_value()
        self.model = load_model(self.model, **server_options if self.base_url else {})
        self._graph = create_reasoning_graph(self.model, checkpointer=False)

    @property
    def model_name(self) -> str:
        return self._graph.preparer.model.name

    @property
    @override
    def _llm_type(self) -> str:
        return "entro-graph"

    @property
    @override
    def _identifying_params(self) -> dict[str, Any]:
        model = self._graph.preparer.model
        return {
            "model_name": model.name,
            **model.get_identity(),
            "backend": model.backend,
            "include_reasoning": self.include_reasoning,
            "include_trace": self.include_trace,
            "settings": self.settings.override(**self._get_overrides({})).model_dump(mode="json"),
        }

    @override
    def _resolve_model_profile(self) -> ModelProfile:
        return ModelProfile(
            max_input_tokens=self._graph.preparer.model.context_length,
            text_inputs=True,
            image_inputs=False,
            audio_inputs=False,
            video_inputs=False,
            text_outputs=True,
            reasoning_output=True,
            tool_calling=True,
            tool_choice=True,
            structured_output=True,
            temperature=True,
        )

    @override
    def get_token_ids(self, text: str) -> list[int]:
        return self._graph.preparer.model.tokenizer.encode(text)

    @override
    def batch(self, inputs: list[LanguageModelInput], config: Any = None, **kwargs: Any) -> list[AIMessage]:
        """Run as many inputs at a time as the graph does, since they share forward passes."""
        return super().batch(inputs, configure_batch(config, len(inputs)), **kwargs)

    @override
    def bind_tools(
        self,
        tools: Sequence[dict[str, Any] | type | Callable[..., Any] | BaseTool],
        *,
        tool_choice: dict[str, Any] | str | bool | None = None,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        """`tool_choice` is `auto`, `any` (or `required`), `none` or a tool's name."""
        converted = [convert_to_openai_tool(tool) for tool in tools]
        select_tools(converted, tool_choice)
        return self.bind(tools=converted, tool_choice=tool_choice, **kwargs)

    @override
    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """Return an instance of `schema`, or plain JSON for a dict. Every `method` constrains decoding alike."""
        method = kwargs.pop("method", "json_schema")
        model = self.bind(
            response_format={"type": "json_schema", "json_schema": {"schema": create_json_schema(schema)}},
            ls_structured_output_format={"kwargs": {"method": method}, "schema": describe_for_tracing(schema)},
            **kwargs,
        )
        parse_reply: Runnable[Any, Any] = RunnableLambda(partial(parse_structured_reply, schema))
        if not include_raw:
            return model | parse_reply
        parsed = RunnablePassthrough.assign(parsed=itemgetter("raw") | parse_reply, parsing_error=lambda _: None)
        unparsed = RunnablePassthrough.assign(parsed=lambda _: None)
        return RunnableMap(raw=model) | parsed.with_fallbacks([unparsed], exception_key="parsing_error")

    @override
    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        turn = self._create_turn(messages, stop, kwargs)
        while context := turn.get_next_context():
            turn.add_result(self._graph.invoke({"messages": messages}, hide_inner_messages(), context=context))
        return ChatResult(generations=[ChatGeneration(message=turn.create_message())])

    @override
    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        turn = self._create_turn(messages, stop, kwargs)
        while context := turn.get_next_context():
            turn.add_result(await self._graph.ainvoke({"messages": messages}, hide_inner_messages(), context=context))
        return ChatResult(generations=[ChatGeneration(message=turn.create_message())])

    @override
    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        yield from _split_result(self._generate(messages, stop, **kwargs))

    @override
    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        for chunk in _split_result(await self._agenerate(messages, stop, **kwargs)):
            yield chunk

    def _get_overrides(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that this model's fields and a call's `arguments` stand for."""
        items = [*((name, getattr(self, name)) for name in _SETTING_NAMES), *arguments.items()]
        return {
            _SETTING_NAMES.get(name, name): value
            for name, value in items
            if value is not None and name not in _IGNORED_ARGUMENTS
        }

    def _create_turn(self, messages: list[BaseMessage], stop: list[str] | None, arguments: dict[str, Any]) -> ChatTurn:
        tools = [convert_to_openai_tool(tool) for tool in arguments.pop("tools", None) or ()]
        tool_choice, response_format = arguments.pop("tool_choice", None), arguments.pop("response_format", None)
        contents = ReplyContents(*(arguments.pop(name, getattr(self, name)) for name in ReplyContents._fields))
        settings = self.settings.override(**self._get_overrides(arguments | {"stop": stop}))
        return ChatTurn(messages, settings, tools, tool_choice, response_format, contents)


def _split_result(result: ChatResult) -> Iterator[ChatGenerationChunk]:
    message = result.generations[0].message
    assert isinstance(message, AIMessage)
    return (ChatGenerationChunk(message=chunk) for chunk in split_into_chunks(message))
