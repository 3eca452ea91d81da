"""Time a decode step on a CUDA device, with random weights in Llama-3.1-8B's shape, after a parity check.

Needs only torch and transformers: python -m benchmarks.cuda
"""

import argparse
import statistics
import time
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, MistralConfig

from entro_graph.decoding.engine import LocalDecoder
from entro_graph.decoding.loading import fuse_projections
from entro_graph.decoding.paged.decoder import copy_module_tree, create_paged_backend
from entro_graph.decoding.protocol import SamplingParameters, StepOutput, StepRequest

SMALL_SHAPE = {"hidden_size": 192, "intermediate_size": 256, "num_hidden_layers": 2, "vocab_size": 512}
LARGE_SHAPE = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32, "vocab_size": 128256}
PROMPT_LENGTH = 128
NEW_TOKEN_COUNT = 128


class PlaceholderTokenizer:
    """Random weights have no text, and no EOS token."""

    eos_token_ids: frozenset[int] = frozenset()

    def decode(self, token_ids: Sequence[int]) -> str:
        return "x" * len(token_ids)


def create_model(config: Any, dtype: torch.dtype) -> Any:
    with torch.device("cuda"):
        return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def create_decoder(model: Any) -> LocalDecoder:
    model = copy_module_tree(model)
    fuse_projections(model)
    return LocalDecoder(create_paged_backend(model, 8192, model.dtype, 16 * 2**30), PlaceholderTokenizer())


def decode_chains(decoder: LocalDecoder, prompt: list[int], chain_count: int, token_count: int) -> list[StepOutput]:
    requests = [
        StepRequest(token_ids=prompt, max_new_tokens=token_count, seed=seed, sampling=SamplingParameters(0.7))
        for seed in range(chain_count)
    ]
    outputs = decoder.submit_steps(requests, run_id=(run_id := uuid.uuid4().hex), deadline=None).result()
    decoder.release_run(run_id)
    return outputs


def create_prompt(length: int = PROMPT_LENGTH) -> list[int]:
    return torch.randint(512, (length,)).tolist()


@torch.inference_mode()
def measure_logit_errors(model: Any, decoder: LocalDecoder) -> torch.Tensor:
    """Compare chains and their forks with a plain forward pass."""
    prompt = create_prompt(100)
    fork = prompt + decode_chains(decoder, prompt, 1, 40)[0].token_ids[:35]
    errors = []
    for prefix in (prompt, fork):
        for output in decode_chains(decoder, prefix, 5, 40):
            token_ids = torch.tensor([prefix + output.token_ids], device="cuda")
            logits = model(token_ids).logits[0, len(prefix) - 1 : -1].float()
            expected = logits.gather(1, token_ids[0, len(prefix) :, None])[:, 0].cpu()
            errors.append((expected - torch.tensor(output.token_logits)).abs())
    return torch.cat(errors)


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def run_generate(model: Any, chain_count: int, **options: Any) -> None:
    prompt = torch.tensor([create_prompt()], device="cuda")
    options |= {"do_sample": True, "temperature": 0.7, "top_k": 0, "max_new_tokens": NEW_TOKEN_COUNT}
    model.generate(prompt, num_return_sequences=chain_count, pad_token_id=0, **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--static-cache", action="store_true", help="also time the compiled static-cache generate")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2, "eos_token_id": None}
    for config in (
        LlamaConfig(**SMALL_SHAPE | {"num_hidden_layers": 8}, **heads),
        MistralConfig(**SMALL_SHAPE, **heads, sliding_window=48),
    ):
        model = create_model(config, torch.float32)
        error = float(measure_logit_errors(model, create_decoder(model)).max())
        print(f"{config.model_type}, float32: maximum logit error {error:.1e}", flush=True)
        if not error < 1e-3:
            raise SystemExit("The parity check failed.")

    model = create_model(
        LlamaConfig(**LARGE_SHAPE, num_attention_heads=32, num_key_value_heads=8, eos_token_id=None), torch.bfloat16
    )
    start = time.perf_counter()
    decoder = create_decoder(model)
    errors = measure_logit_errors(model, decoder)
    print(f"8B, bfloat16: mean logit error {errors.mean():.3f}; {time.perf_counter() - start:.0f} s with compilation")
    if not errors.mean() < 0.25:  # unrelated logits would differ by more than 1
        raise SystemExit("The parity check failed.")
    decoder.backend.draft_row_limit = 0  # random weights would say nothing about real acceptance rates
    for chain_count in (1, 16, 128):
        contenders = {
            "entro-graph": lambda count=chain_count: decode_chains(decoder, create_prompt(), count, NEW_TOKEN_COUNT),
            "generate": partial(run_generate, model, chain_count),
        }
        if arguments.static_cache and chain_count == 16:
            contenders["generate, static cache"] = partial(run_generate, model, 16, cache_implementation="static")
        rounds = [[measure_seconds(function) for function in contenders.values()] for _ in range(4)][1:]
        for name, durations in zip(contenders, zip(*rounds, strict=True), strict=True):
            milliseconds = statistics.median(durations) / NEW_TOKEN_COUNT * 1e3
            print(f"{chain_count:4} chains, {name}: {milliseconds:.2f} ms per step, prefill included", flush=True)


if __name__ == "__main__":
    main()
