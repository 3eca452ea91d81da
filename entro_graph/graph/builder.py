"""`create_reasoning_graph`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer, TracePolicy

from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.graph.nodes import ReasoningNodes, record_action, route_actions
from entro_graph.graph.preparation import RunPreparer
from entro_graph.graph.state import ReasoningContext, ReasoningInput, ReasoningOutput, ReasoningState
from entro_graph.models.loading import ModelSource, load_model
from entro_graph.reasoning.answers import AnswerExtractor
from entro_graph.reasoning.tree import ACTIONS
from entro_graph.settings import DEFAULT_MODEL, ReasoningLimits, ReasoningSettings, parse_model

# Each node's input is the whole tree, which would make a LangSmith trace quadratic.
_TRACE_POLICY = TracePolicy(process_inputs=lambda state: {"progress": state.get("progress")})


def create_reasoning_graph(
    model: ModelSource = DEFAULT_MODEL,
    *,
    settings: ReasoningSettings | Mapping[str, Any] | None = None,
    checkpointer: Checkpointer = None,
    limits: ReasoningLimits | ReasoningSettings | Mapping[str, Any] | None = None,
    name: str = "entro_graph",
    answer_extractor: AnswerExtractor | None = None,
) -> ReasoningGraph:
    """Return a graph that maps a `question` or `messages` to an answer, a confidence and a trace.

    Args:
        model: Anything that `load_model` accepts or returns.
        settings: The defaults of every call; a call's `context` overrides single fields.
        checkpointer: Stores the state after each step, so that a run can be paused and resumed.
        limits: Upper bounds that no call may exceed.
        name: The graph's name in traces and in a parent graph.
        answer_extractor: Maps a chain's reply to the key that it votes for, in place of the built-in extraction.
    """
    parsed_settings = parse_model(ReasoningSettings, settings or {})
    parsed_limits = parse_model(ReasoningLimits, limits or {})
    parsed_limits.apply(parsed_settings)
    preparer = RunPreparer(load_model(model), parsed_settings, parsed_limits, answer_extractor)
    nodes = ReasoningNodes(preparer)

    builder = StateGraph(ReasoningState, ReasoningContext, input_schema=ReasoningInput, output_schema=ReasoningOutput)
    builder.add_node("prepare_input", nodes.prepare_input)
    generate_step = RunnableLambda(nodes.generate_step, afunc=nodes.agenerate_step)
    builder.add_node("generate_step", generate_step, trace_policy=_TRACE_POLICY)
    for action in ACTIONS:
        builder.add_node(action, partial(record_action, action), trace_policy=_TRACE_POLICY)
        builder.add_edge(action, "generate_step")
    builder.add_node("vote", nodes.vote, trace_policy=_TRACE_POLICY)
    builder.add_edge(START, "prepare_input")
    builder.add_edge("prepare_input", "generate_step")
    builder.add_conditional_edges("generate_step", route_actions, [*ACTIONS, "vote"])
    builder.add_edge("vote", END)

    compiled = builder.compile(checkpointer, name=name)
    graph = ReasoningGraph(
        preparer=preparer, **{key: value for key, value in vars(compiled).items() if key != "__orig_class__"}
    )
    vars(graph).update(vars(compiled))  # `compile` sets attributes that the constructor does not take
    return graph
