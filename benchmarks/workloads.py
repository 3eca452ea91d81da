"""entro-graph's side of the CPU benchmark, through its public interface."""

import random
import time
from typing import Any

from benchmarks.peers import Timing, Work
from entro_graph import create_reasoning_graph, load_model
from entro_graph.decoding.paged.page_pool import PagePool

TEMPERATURE = 0.7
_DOCUMENT_TOKENS = 2000


class EntroGraph:
    def __init__(self, model_name: str) -> None:
        self._model = load_model(model_name, device="cpu")
        self._graph = create_reasoning_graph(self._model, settings={"seed": 1, "temperature": TEMPERATURE})
        self._backend = self._model.decoder.backend
        self._forward_seconds = 0.0
        compute_logits = self._backend.runner.compute_logits

        def time_forward_pass(*arguments: Any) -> Any:
            start = time.perf_counter()
            logits = compute_logits(*arguments)
            self._forward_seconds += time.perf_counter() - start
            return logits

        self._backend.runner.compute_logits = time_forward_pass

    def get_quantization(self) -> str:
        return self._model.quantization

    def run_vote(self, question: str, chain_count: int) -> tuple[Timing, Work, float]:
        """Return the timing, the work for the peers to repeat, and the share of time outside forward passes."""
        self._clear_cache()
        context = {"strategy": "self_consistency", "max_chains": chain_count, "max_total_tokens": 8192}
        start, first_step_seconds = time.perf_counter(), 0.0
        for update in self._graph.stream({"question": question}, context=context):
            if "generate_step" in update and not first_step_seconds:
                first_step_seconds = time.perf_counter() - start
        seconds, trace = time.perf_counter() - start, update["vote"]["reasoning_trace"]
        token_count = trace["usage"]["output_tokens"]
        work = Work(
            prompt_ids=trace["prompt_token_ids"],
            eos_ids=list(self._model.tokenizer.eos_token_ids),
            chain_count=chain_count,
            temperature=TEMPERATURE,
            mean_chain_tokens=token_count / chain_count,
            first_step_tokens=max(len(step["token_ids"]) for step in trace["steps"] if step["parent_id"] is None),
        )
        return Timing(token_count / seconds, first_step_seconds), work, 1 - self._forward_seconds / seconds

    def run_ablation(self, question: str, context: dict[str, Any], limit_name: str) -> list[float]:
        """Return the kept tokens per second with one of the back end's row limits as it is, and at 0."""
        default_limit, rates = getattr(self._backend, limit_name), []
        for limit in (0, default_limit):
            self._clear_cache()
            setattr(self._backend, limit_name, limit)
            usage = self._graph.invoke({"question": question}, context=context)["reasoning_trace"]["usage"]
            rates.insert(0, usage["output_tokens"] / usage["elapsed_seconds"])
        return rates

    def run_questions(self, questions: list[str], is_batched: bool) -> float:
        """Return the kept tokens per second."""
        self._clear_cache()
        inputs, context = (
            [{"question": question} for question in questions],
            {"strategy": "entroduction", "min_chains": 1},
        )
        start = time.perf_counter()
        results = self._graph.batch(inputs, {"max_concurrency": None if is_batched else 1}, context=context)
        return sum(result["reasoning_trace"]["usage"]["output_tokens"] for result in results) / (
            time.perf_counter() - start
        )

    def run_document_questions(self) -> list[float]:
        """Return the seconds to the first step of two questions on one document."""
        self._clear_cache()
        generator, document, durations = random.Random(0), "", []
        while len(self._model.tokenizer.encode(document)) < _DOCUMENT_TOKENS:
            number = document.count("\n") + 1
            crate_count, driver_count = generator.randint(20, 900), generator.randint(2, 40)
            document += f"Depot {number} holds {crate_count} crates and has {driver_count} drivers.\n"
        for question in ("How many crates does depot 7 hold?", "How many drivers does depot 31 have?"):
            start = time.perf_counter()
            updates = self._graph.stream({"question": question, "documents": [document]})
            next(update for update in updates if "generate_step" in update)
            durations.append(time.perf_counter() - start)
            updates.close()
        return durations

    def _clear_cache(self) -> None:
        """The peers start each question with an empty cache."""
        self._model.decoder.submit_steps([], run_id="idle", deadline=None).result()
        self._backend.pool = PagePool(self._backend.runner.cache.page_count)
        self._forward_seconds = 0.0
