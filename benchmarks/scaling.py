"""Time each interface, and check that ten times the depth, width, prompt or questions costs only the extra tokens.

The model is tiny and random, so that the graph's and the scheduler's own costs dominate.
"""

import asyncio
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

from benchmarks.hardware import measure_best_seconds
from entro_graph import create_reasoning_graph

USUAL = {"depth": 8, "width": 16, "prompt": 200, "questions": 4}


def measure_milliseconds_per_token(
    pair: tuple[object, object], depth: int, width: int, prompt: int, questions: int
) -> float:
    settings = {"strategy": "self_consistency", "answer_type": "open", "seed": 0, "max_step_tokens": 16}
    graph = create_reasoning_graph(
        pair, settings=settings | {"max_chains": width, "max_total_tokens": 16 * depth * width}
    )
    graph.preparer.model.tokenizer.eos_token_ids = frozenset()
    start = time.perf_counter()
    results = graph.batch([{"question": f"{index}{' a' * prompt}"} for index in range(questions)])
    token_count = sum(result["messages"][-1].usage_metadata["total_tokens"] for result in results)
    return (time.perf_counter() - start) / token_count * 1e3


def measure_interfaces(pair: tuple[object, object]) -> dict[str, float]:
    graph, values = create_reasoning_graph(pair, settings={"seed": 0, "max_step_tokens": 16}), {"question": "How many?"}
    calls = {
        "invoke": lambda: graph.invoke(values),
        "stream": lambda: list(graph.stream(values, stream_mode="custom")),
        "batch": lambda: graph.batch([values]),
        "ainvoke": lambda: asyncio.run(graph.ainvoke(values)),
    }
    return {name: round(measure_best_seconds(call, 3), 2) for name, call in calls.items()}


def main() -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = tokenizer.train_new_from_iterator([__doc__, " a" * 9], 512, show_progress=False)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(**shape, vocab_size=len(tokenizer), max_position_embeddings=8192)
    pair = (AutoModelForCausalLM.from_config(config), tokenizer)
    print("Seconds per question:", measure_interfaces(pair))
    for name in ("usual", *USUAL):
        sizes = {key: value * (10 if key == name else 1) for key, value in USUAL.items()}
        print(f"{sizes}: {measure_milliseconds_per_token(pair, **sizes):.3f} ms per token", flush=True)


if __name__ == "__main__":
    main()
