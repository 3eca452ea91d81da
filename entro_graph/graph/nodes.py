"""The graph's nodes, and its router."""

import asyncio
import time
import uuid
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer
from langgraph.runtime import get_runtime
from langgraph.types import Overwrite

from entro_graph.decoding.protocol import StepOutput
from entro_graph.errors import StateError
from entro_graph.graph.compiled import RUN_ID_KEY
from entro_graph.graph.inputs import compute_digest
from entro_graph.graph.json_requests import JsonTranslator
from entro_graph.graph.limits import enforce_limits
from entro_graph.graph.preparation import RunPreparer
from entro_graph.graph.requests import AnswerTranslator, StepTranslator
from entro_graph.graph.state import Progress, ReasoningContext, ReasoningState, merge_steps, read_tree
from entro_graph.reasoning.answers import create_answer_format
from entro_graph.reasoning.planning import find_unscored_steps, plan_iteration
from entro_graph.reasoning.text import get_open_reply
from entro_graph.reasoning.trace import create_result
from entro_graph.reasoning.tree import Action, Step, Tree
from entro_graph.schema import SCHEMA_VERSION

_STEP_EVENT_FIELDS = ("id", "parent_id", "phase", "text", "entropy", "entropy_variance", "mean_logprob", "answer")

_TRANSLATORS: dict[str, type[StepTranslator[Any]]] = {"open": StepTranslator, "json": JsonTranslator}


def route_actions(state: ReasoningState) -> list[str]:
    return [*plan_iteration(*read_tree(state)).get_nodes()] or ["vote"]


def record_action(action: Action, state: ReasoningState) -> dict[str, Any]:
    """Record the part of the plan that belongs to the node `action`."""
    plan, write_event = plan_iteration(*read_tree(state)), get_stream_writer()
    for chain in plan.chains:
        if chain.node == action and chain.decision.action:
            write_event({"event": "decision", "id": chain.step_id, **chain.decision._asdict()})
    return {"steps": plan.get_updates(action)}


@dataclass(frozen=True)
class _Iteration:
    """One batched decoder call in flight."""

    state: ReasoningState
    translator: StepTranslator[Any]
    steps: list[Step]
    start_time: float
    future: Future[list[StepOutput]]

    def create_update(self, outputs: list[StepOutput]) -> dict[str, Any]:
        updates, write_event = {}, get_stream_writer()
        for step, output in zip(self.steps, outputs, strict=True):
            if "token_ids" in step:
                updates[step["id"]] = self.translator.record_score(output)
                continue
            updates[step["id"]] = self.translator.record_output(step, output)
            fields = {**step, **updates[step["id"]]}
            write_event({"event": "step", **{name: fields[name] for name in _STEP_EVENT_FIELDS if name in fields}})
        progress = self.state["progress"]
        progress = Progress(
            elapsed_seconds=progress["elapsed_seconds"] + time.monotonic() - self.start_time,
            decoded_tokens=progress["decoded_tokens"] + sum(output.decoded_token_count for output in outputs),
            step_count=len(self.state["steps"]),
        )
        create_tree = partial(Tree, budget=self.state["run"]["budget"], elapsed_seconds=progress["elapsed_seconds"])
        tree = create_tree(merge_steps(self.state["steps"], [updates]))
        if any(fields.get("answer") for fields in updates.values()):
            updates = merge_steps(updates, [self.translator.record_vote_keys(tree)])
            tree = create_tree(merge_steps(tree.steps, [updates]))
        planned_actions = {
            chain.step_id: {"action": chain.node, "text": tree.steps[chain.step_id]["text"]}
            for chain in plan_iteration(tree, self.translator.settings).chains
        }
        return {"steps": updates, "progress": progress, "planned_actions": planned_actions}


class ReasoningNodes:
    def __init__(self, preparer: RunPreparer) -> None:
        self._preparer = preparer
        self._model = preparer.model

    def prepare_input(self, state: ReasoningState) -> dict[str, Any]:
        start_time = time.monotonic()
        context: object = get_runtime().context
        # A subgraph receives its parent's context, whose fields mean something else.
        overrides: dict[str, Any] = (
            context.model_dump(exclude_none=True) if isinstance(context, ReasoningContext) else {}
        )
        run, first_steps = self._preparer.prepare_run(state, overrides)
        return {
            "run": run,
            "steps": Overwrite({step["id"]: step for step in first_steps}),
            "progress": Progress(
                elapsed_seconds=time.monotonic() - start_time, decoded_tokens=0, step_count=len(first_steps)
            ),
            "answer": None,
            "confidence": 0.0,
            "status": None,
            "reasoning_trace": None,
        }

    def generate_step(self, state: ReasoningState, config: RunnableConfig) -> dict[str, Any]:
        iteration = self._submit_steps(state, config)
        return iteration.create_update(iteration.future.result())

    async def agenerate_step(self, state: ReasoningState, config: RunnableConfig) -> dict[str, Any]:
        iteration = self._submit_steps(state, config)
        return iteration.create_update(await asyncio.wrap_future(iteration.future))

    def vote(self, state: ReasoningState) -> dict[str, Any]:
        translator = self._create_translator(state)
        run, tree, progress = translator.run, translator.tree, state["progress"]
        result = create_result(tree, translator.settings, translator.answer_format, run["opening"])
        input_tokens, output_tokens = len(run["prompt_token_ids"]), tree.token_count
        scoring_tokens = sum(step.get("scoring_tokens", 0) for step in tree.steps.values())
        trace = {
            "schema_version": SCHEMA_VERSION,
            "question": run["question"],
            "model": run["model"],
            "dtype": self._model.dtype,
            "quantization": self._model.quantization,
            "backend": self._model.backend,
            "settings": run["settings"],
            "prompt_token_ids": run["prompt_token_ids"],
            **result["reasoning_trace"],
            "usage": {
                "input_tokens": input_tokens,
                "output_tokens": output_tokens,
                **({"scoring_tokens": scoring_tokens} if scoring_tokens else {}),
                "discarded_tokens": max(progress["decoded_tokens"] - output_tokens - scoring_tokens, 0),
                "elapsed_seconds": progress["elapsed_seconds"],
            },
        }
        last_step = tree.steps.get(trace["winning_step_id"]) or tree.leaves[0]
        stop = () if translator.answer_format else translator.settings.stop
        message = AIMessage(
            get_open_reply(run["opening"] + tree.get_text(last_step), stop),
            id=str(uuid.uuid4()),
            response_metadata={
                "model_name": run["model"],
                "question_digest": compute_digest(run["question"]),
                **{name: value for name, value in result.items() if name != "reasoning_trace"},
            },
            usage_metadata={
                "input_tokens": input_tokens,
                "output_tokens": output_tokens,
                "total_tokens": input_tokens + output_tokens,
            },
        )
        return {**result, "messages": [message], "reasoning_trace": trace}

    def _create_translator(self, state: ReasoningState) -> StepTranslator[Any]:
        tree, settings = read_tree(state)
        run = state["run"]
        if run["model"] != self._model.name:
            raise StateError(f"The thread was started with the model {run['model']!r}. Resume it with that model.")
        answer_format = create_answer_format(
            settings, run["question"], run["has_documents"], self._preparer.answer_extractor
        )
        settings = self._preparer.limits.apply(settings)
        translator_type = _TRANSLATORS.get(settings.answer_type, AnswerTranslator)
        return translator_type(run, tree, settings, answer_format, self._model.tokenizer)

    def _submit_steps(self, state: ReasoningState, config: RunnableConfig) -> _Iteration:
        start_time = time.monotonic()
        translator = self._create_translator(state)
        tree = translator.tree
        steps = [leaf for leaf in tree.leaves if "token_ids" not in leaf]
        create_request = translator.create_request if steps else translator.create_scoring_request
        steps = steps or find_unscored_steps(tree, translator.settings)
        enforce_limits(self._preparer.limits, tree, translator.settings, steps)
        timeout = translator.compute_timeout(steps)
        future = self._model.decoder.submit_steps(
            [create_request(step) for step in steps],
            run_id=config["configurable"][RUN_ID_KEY],
            deadline=None if timeout is None else start_time + timeout,
        )
        return _Iteration(state, translator, steps, start_time, future)
