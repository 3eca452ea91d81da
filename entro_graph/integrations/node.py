"""`create_reasoning_node`."""

from collections.abc import Mapping
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda

from entro_graph.errors import InputError
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.integrations.nesting import hide_inner_messages, parse_overrides
from entro_graph.settings import ReasoningSettings

_MISSING = object()


def create_reasoning_node(
    graph: ReasoningGraph,
    *,
    input_key: str = "question",
    output_key: str = "answer",
    settings: ReasoningSettings | Mapping[str, Any] | None = None,
    documents_key: str | None = None,
    confidence_key: str | None = None,
    status_key: str | None = None,
    trace_key: str | None = None,
) -> Runnable[Any, dict[str, Any]]:
    """Return a node that reads and writes only the given keys of a parent's state.

    Args:
        graph: The reasoning graph.
        input_key: Holds a question, or a list of messages.
        output_key: Receives the answer; the key `messages` receives the reply as a list of one message.
        settings: Overrides the graph's settings for this node.
        documents_key: Holds documents to answer from.
        confidence_key: Receives the confidence.
        status_key: Receives the status.
        trace_key: Receives the trace.
    """
    context = parse_overrides(graph, settings)
    # The parent's checkpointer stores the run, so two nodes never share a thread.
    graph = graph.copy({"checkpointer": None})
    keys = [key for key in (output_key, confidence_key, status_key, trace_key) if key]
    if len({*keys}) < len(keys):
        raise InputError(f"The node would write one key twice: {keys}.")
    result_names = {confidence_key: "confidence", status_key: "status", trace_key: "reasoning_trace"}

    def create_input(state: Any) -> dict[str, Any]:
        value = _read_key(state, input_key)
        values = {"messages" if isinstance(value, list) else "question": value}
        return values | ({"documents": _read_key(state, documents_key)} if documents_key else {})

    def create_update(result: Mapping[str, Any]) -> dict[str, Any]:
        output = result["messages"][-1:] if output_key == "messages" else result["answer"]
        return {output_key: output} | {key: result[name] for key, name in result_names.items() if key}

    def run_graph(state: Any, config: RunnableConfig) -> dict[str, Any]:
        return create_update(graph.invoke(create_input(state), hide_inner_messages(config), context=context))

    async def arun_graph(state: Any, config: RunnableConfig) -> dict[str, Any]:
        return create_update(await graph.ainvoke(create_input(state), hide_inner_messages(config), context=context))

    return RunnableLambda(run_graph, afunc=arun_graph, name=f"reason_{output_key}")


def _read_key(state: Any, key: str) -> Any:
    value = state.get(key, _MISSING) if isinstance(state, Mapping) else getattr(state, key, _MISSING)
    if value is _MISSING:
        raise InputError(f"The parent's state has no value for {key!r}.")
    return value
