"""Compare entro-graph with transformers and llama.cpp on this CPU. Run it with nothing else running."""

import argparse
import json
import multiprocessing
import resource
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

from benchmarks import hardware
from benchmarks.peers import LlamaCpp, Timing, Transformers, prepare_gguf_file
from benchmarks.workloads import EntroGraph
from entro_graph.settings import DEFAULT_MODEL

SECTIONS = ["peers", "batch", "document"]
ABLATIONS = [
    ({"strategy": "cot"}, "draft_row_limit"),
    ({"strategy": "entroduction"}, "prefetch_row_limit"),
    ({"strategy": "self_consistency"}, "prefetch_row_limit"),
]
ROUND_COUNT = 3
MAX_PEER_SECONDS = 100  # a transformers peer is not repeated once it has run this long
_state: dict[str, Any] = {}


def _construct_object(factory: Callable[..., Any], *arguments: Any) -> float:
    start = time.perf_counter()
    _state["object"] = factory(*arguments)
    return time.perf_counter() - start


def _call_method(name: str, *arguments: Any) -> tuple[Any, float]:
    return getattr(_state["object"], name)(*arguments), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def create_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def run_in_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with create_process() as process:
        return process.submit(function, *arguments).result()


def warm_disk_cache(model_name: str) -> None:
    EntroGraph(model_name)


class Contender:
    """Lives in its own process, so that its peak memory and its thread pool are its own."""

    def __init__(self, factory: Callable[..., Any], *arguments: Any) -> None:
        self.process = create_process()
        self.load_seconds = self.process.submit(_construct_object, factory, *arguments).result()
        self.peak_gibibytes = 0.0

    def call_method(self, name: str, *arguments: Any) -> Any:
        result, self.peak_gibibytes = self.process.submit(_call_method, name, *arguments).result()
        print(f"{name}: {result!r:.110}", file=sys.stderr)
        return result


def read_questions(path: Path | None) -> list[str]:
    if path:
        return [json.loads(line)["question"] for line in path.read_text(encoding="utf-8").splitlines()[200:232]]
    return [
        f"A farm packs {index + 9} boxes of 24 eggs. It sells {index + 2} boxes at $7 each and half of the other eggs "
        "at 50 cents each. How many dollars does it earn?"
        for index in range(32)
    ]


def compare_votes(
    ours: Contender, peers: dict[str, tuple[Contender, str]], questions: list[str], chain_count: int
) -> None:
    timings: dict[str, list[Timing]] = defaultdict(list)
    spent_seconds: dict[str, float] = defaultdict(float)
    overheads = []
    for question in questions:
        timing, work, overhead = ours.call_method("run_vote", question, chain_count)
        timings["entro-graph"].append(timing)
        overheads.append(overhead)
        for name, (peer, method) in peers.items():
            if method == "run_parallel" or spent_seconds[name] < MAX_PEER_SECONDS:
                start = time.perf_counter()
                timings[name].append(peer.call_method(method, work))
                spent_seconds[name] += time.perf_counter() - start
    print(f"\n| {chain_count} chains | tokens/s | our speed-up | first step, s | load, s | peak GiB | by question |")
    for name, results in timings.items():
        contender, rates = peers.get(name, (ours,))[0], [result.tokens_per_second for result in results]
        ratios = [own.tokens_per_second / rate for own, rate in zip(timings["entro-graph"], rates, strict=False)]
        print(
            f"| {name} | {statistics.median(rates):.1f} | {statistics.median(ratios):.2f} "
            f"| {statistics.median(result.first_step_seconds for result in results):.1f} "
            f"| {contender.load_seconds:.0f} | {contender.peak_gibibytes:.1f} "
            f"| {', '.join(f'{rate:.1f}' for rate in rates)} |"
        )
    print(f"Outside forward passes: {statistics.median(overheads):.1%} of wall time", flush=True)


def print_floor(model_name: str, quantization: str) -> None:
    directory = Path(snapshot_download(model_name, allow_patterns=["*.safetensors"]))
    checkpoint_bytes = sum(path.stat().st_size for path in directory.glob("*.safetensors"))
    parameter_count = checkpoint_bytes / 2  # 16-bit weights
    bandwidth, peak_rate = run_in_process(hardware.measure_limits)
    print(f"{model_name}: {checkpoint_bytes / 2**30:.2f} GiB, quantization {quantization}; {hardware.describe_cpu()}")
    print(f"{bandwidth / 1e9:.1f} GB/s, {peak_rate / 1e9:.0f} billion operations/s")
    for chain_count in (1, 16):
        weight_bytes = parameter_count if quantization == "int8" else checkpoint_bytes
        seconds = max(weight_bytes / bandwidth, 2 * parameter_count * chain_count / peak_rate)
        print(
            f"Floor for {chain_count} rows: {seconds * 1e3:.0f} ms a pass, {chain_count / seconds:.1f} tokens/s",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--questions-file", type=Path, help="GSM8K in JSON Lines; items 200 to 231 are used")
    parser.add_argument("--sections", nargs="+", choices=[*SECTIONS, "ablations"], default=SECTIONS)
    arguments = parser.parse_args()
    questions = read_questions(arguments.questions_file)
    run_in_process(warm_disk_cache, arguments.model)
    ours = Contender(EntroGraph, arguments.model)
    print_floor(arguments.model, ours.call_method("get_quantization"))

    if "peers" in arguments.sections:
        llama = Contender(LlamaCpp, run_in_process(prepare_gguf_file, arguments.model))
        for chain_count in (1, 16):
            dtype = run_in_process(hardware.select_transformers_dtype, 150, 130, chain_count)
            transformers = Contender(Transformers, arguments.model, dtype)
            peers = {
                "llama.cpp Q8_0": (llama, "run_parallel"),
                f"generate, {dtype}": (transformers, "run_generate"),
                f"continuous batching, {dtype}": (transformers, "run_continuous_batching"),
            }
            compare_votes(ours, peers, questions[:ROUND_COUNT], chain_count)
            transformers.process.shutdown()
    if "batch" in arguments.sections:
        batched, serial = (
            ours.call_method("run_questions", *values) for values in ((questions, True), (questions[::5], False))
        )
        print(
            f"\n32 questions: {batched:.1f} tokens/s in a batch, {serial:.1f} in turn; {batched / serial:.2f} times",
            flush=True,
        )
    if "document" in arguments.sections:
        first, second = ours.call_method("run_document_questions")
        print(f"First step on a document: {first:.1f} s, then {second:.1f} s; {first / second:.1f} times sooner")
    if "ablations" in arguments.sections:
        for context, limit_name in ABLATIONS:
            enabled, disabled = ours.call_method("run_ablation", questions[0], context, limit_name)
            print(f"{context}: {enabled:.1f} tokens/s, and {disabled:.1f} with {limit_name}=0", flush=True)
    print(f"Peak memory of entro-graph: {ours.peak_gibibytes:.1f} GiB")


if __name__ == "__main__":
    main()
