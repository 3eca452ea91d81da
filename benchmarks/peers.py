"""The peers of the CPU benchmark. Each samples `chain_count` continuations of one prompt."""

import os
import time
from dataclasses import dataclass
from typing import Any

import torch
from transformers import AutoModelForCausalLM, ContinuousBatchingConfig, GenerationConfig

from entro_graph.decoding.disk_cache import get_cache_path, write_atomically

CAPPED_TOKEN_COUNT = 10
MAX_CHAIN_TOKENS = 512


@dataclass(frozen=True)
class Work:
    """What entro-graph did for a question, which a peer repeats."""

    prompt_ids: list[int]
    eos_ids: list[int]
    chain_count: int
    temperature: float
    mean_chain_tokens: float
    first_step_tokens: int


@dataclass(frozen=True)
class Timing:
    tokens_per_second: float
    first_step_seconds: float


def project_timing(work: Work, token_times: list[float]) -> Timing:
    """Extend a capped run to whole chains, as if it had no padding and did not slow down with length."""
    step_seconds = (token_times[-1] - token_times[0]) / (len(token_times) - 1)
    total_seconds = token_times[0] + step_seconds * (work.mean_chain_tokens - 1)
    first_step_seconds = token_times[0] + step_seconds * (work.first_step_tokens - 1)
    return Timing(work.chain_count * work.mean_chain_tokens / total_seconds, first_step_seconds)


class Transformers:
    def __init__(self, model_name: str, dtype: str) -> None:
        self._model = AutoModelForCausalLM.from_pretrained(model_name, dtype=dtype).eval()
        with torch.inference_mode():
            self._model(torch.tensor([[1]]))  # reads the memory-mapped weights before any timing

    def run_generate(self, work: Work) -> Timing:
        start, token_times = time.perf_counter(), []

        def record_time(token_ids: torch.Tensor, _scores: Any) -> torch.Tensor:
            token_times.append(time.perf_counter() - start)
            return torch.zeros(len(token_ids), dtype=torch.bool)

        config = self._create_config(work, num_return_sequences=work.chain_count, use_cache=True)
        self._model.generate(torch.tensor([work.prompt_ids]), config, stopping_criteria=[record_time])
        return project_timing(work, token_times)

    def run_continuous_batching(self, work: Work) -> Timing:
        config = self._create_config(work, num_return_sequences=work.chain_count)
        batching = ContinuousBatchingConfig(page_size=32, num_blocks=128, max_batch_tokens=256)
        start = time.perf_counter()
        outputs = self._model.generate_batch([work.prompt_ids], config, batching, record_timestamps=True, warmup=False)
        if len(outputs) != work.chain_count:
            raise RuntimeError(f"Continuous batching returned {len(outputs)} of {work.chain_count} sequences.")
        return project_timing(work, [moment - start for moment in next(iter(outputs.values())).timestamps])

    def _create_config(self, work: Work, **options: Any) -> GenerationConfig:
        sampling = {"do_sample": True, "temperature": work.temperature, "top_k": 0, "top_p": 1.0}
        return GenerationConfig(
            max_new_tokens=CAPPED_TOKEN_COUNT, eos_token_id=work.eos_ids, pad_token_id=0, **sampling, **options
        )


def prepare_gguf_file(model_name: str) -> str:
    from benchmarks.gguf_export import export_gguf

    if not (path := get_cache_path("gguf", model_name)).exists():
        write_atomically(path, lambda temporary_path: export_gguf(model_name, temporary_path))
    return str(path)


class LlamaCpp:
    """Parallel sequences on a prompt that is decoded once. A sequence leaves the batch at its EOS token."""

    def __init__(self, gguf_file: str) -> None:
        import llama_cpp
        from llama_cpp._logger import set_verbose

        set_verbose(False)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(os.fsencode(gguf_file), llama_cpp.llama_model_default_params())
        parameters = llama_cpp.llama_context_default_params()
        parameters.n_ctx, parameters.n_seq_max, parameters.kv_unified = 8704, 16, True
        parameters.n_threads = parameters.n_threads_batch = torch.get_num_threads()
        self._api = llama_cpp
        self._context = llama_cpp.llama_init_from_model(model, parameters)
        self._batch = llama_cpp.llama_batch_init(2048, 0, 1)

    def run_parallel(self, work: Work) -> Timing:
        api, memory = self._api, self._api.llama_get_memory(self._context)
        api.llama_memory_clear(memory, True)
        self._decode([(1, 0, 0)], 0)  # reads the memory-mapped weights before the timing
        api.llama_memory_clear(memory, True)
        sampler = api.llama_sampler_chain_init(api.llama_sampler_chain_default_params())
        api.llama_sampler_chain_add(sampler, api.llama_sampler_init_temp(work.temperature))
        api.llama_sampler_chain_add(sampler, api.llama_sampler_init_dist(1))
        start, prompt_length = time.perf_counter(), len(work.prompt_ids)
        self._decode([(token_id, position, 0) for position, token_id in enumerate(work.prompt_ids)], prompt_length - 1)
        for sequence in range(1, work.chain_count):
            api.llama_memory_seq_cp(memory, 0, sequence, -1, -1)
        row_indices = dict.fromkeys(range(work.chain_count), prompt_length - 1)
        token_count, token_times = 0, []
        while row_indices and len(token_times) < MAX_CHAIN_TOKENS:
            position = prompt_length + len(token_times)
            rows = [
                (api.llama_sampler_sample(sampler, self._context, index), position, sequence)
                for sequence, index in row_indices.items()
            ]
            token_count += len(rows)
            token_times.append(time.perf_counter() - start)
            rows = [row for row in rows if row[0] not in work.eos_ids]
            row_indices = {sequence: index for index, (_, _, sequence) in enumerate(rows)}
            if rows:
                self._decode(rows, 0)
        api.llama_sampler_free(sampler)
        return Timing(token_count / token_times[-1], token_times[: work.first_step_tokens][-1])

    def _decode(self, rows: list[tuple[int, int, int]], first_logits_index: int) -> None:
        batch = self._batch
        batch.n_tokens = len(rows)
        for index, (token_id, position, sequence) in enumerate(rows):
            batch.token[index], batch.pos[index], batch.seq_id[index][0] = token_id, position, sequence
            batch.n_seq_id[index], batch.logits[index] = 1, index >= first_logits_index
        if status := self._api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}.")
