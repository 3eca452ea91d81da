"""Runs the comparisons of docs/results.md. A rerun replays the committed sample pools, and decodes what they lack.

python -m benchmarks.reproduction gsm8k ablations --data-directory DIR
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.pools import (
    DATA_FILES,
    RESULTS_DIRECTORY,
    TUNING_CHAIN_COUNT,
    TUNING_INDICES,
    TUNING_QUESTION_COUNT,
    restore_pool,
    save_pool,
)
from entro_graph import create_reasoning_graph
from entro_graph.evaluation.datasets import read_dataset
from entro_graph.evaluation.runner import evaluate_strategies
from entro_graph.graph.compiled import ReasoningGraph

ONE_CHAIN = "entroduction:min_chains=1"
MAIN_STRATEGIES = [
    "cot",
    "self_consistency@8",
    ONE_CHAIN,
    "entroduction",
    "self_consistency@4",
    "adaptive_consistency@8",
    "deepconf@8",
    "deepconf@8:keep_fraction=0.1",
]
ABLATIONS = [
    *(f"ablation={name}" for name in ("no_adjustment", "entropy_only", "variance_only", "no_expand")),
    *(f"soft_stop_steps={count}" for count in (0, 1)),
    *(f"epsilon={epsilon}" for epsilon in (0, 0.1, 0.5)),
]


@dataclass(frozen=True)
class Experiment:
    dataset: str
    question_count: int
    strategies: list[str]
    has_control: bool = False
    is_timed: bool = False
    offset: int = TUNING_QUESTION_COUNT


EXPERIMENTS = {
    **{name: Experiment(name, 100 if name == "gsm8k" else 50, MAIN_STRATEGIES) for name in DATA_FILES},
    "ablations": Experiment("gsm8k", 50, [ONE_CHAIN, *(f"{ONE_CHAIN},{text}" for text in ABLATIONS)], has_control=True),
    "prompts": Experiment("gsm8k", 50, ["cot", "complex_cot", "self_talk"]),
    "wide": Experiment("gsm8k", 10, ["cot", "self_consistency@8", "self_consistency@64", "tree_of_thoughts@64"]),
    "seconds": Experiment("gsm8k", 10, ["self_consistency@16", "adaptive"], is_timed=True, offset=290),
    **{
        f"{name}_tuning": Experiment(name, len(TUNING_INDICES), [f"self_consistency@{TUNING_CHAIN_COUNT}"], offset=0)
        for name in ("gsm8k", "csqa")
    },
    **{
        f"{name}_16": Experiment(name, 100, ["cot", "self_consistency@16", ONE_CHAIN, "entroduction"])
        for name in ("gsm8k", "csqa")
    },
}


def run_experiment(graph: ReasoningGraph, name: str, arguments: argparse.Namespace) -> None:
    experiment = EXPERIMENTS[name]
    examples = read_dataset(arguments.data_directory / DATA_FILES[experiment.dataset])
    directory = arguments.work_directory / (name if experiment.is_timed else experiment.dataset)
    restore_pool(directory.name, directory)

    def evaluate(strategies: list[str]) -> dict[str, Any]:
        return evaluate_strategies(
            graph,
            examples,
            strategies,
            directory,
            offset=experiment.offset,
            limit=min(experiment.question_count, arguments.limit),
            concurrency=1 if experiment.is_timed else arguments.concurrency,
            should_replay=not experiment.is_timed,
            report_progress=lambda finished, total: print(time.strftime("%X"), name, finished, total, flush=True),
        )

    try:
        summary = evaluate(experiment.strategies)
        if experiment.has_control:
            rates = summary["strategies"][ONE_CHAIN]["action_rates"]
            control = f"{ONE_CHAIN},ablation=random,expand_rate={rates['expand']:.3f},stop_rate={rates['stop']:.3f}"
            summary = evaluate([*experiment.strategies, control])
    finally:
        if not experiment.is_timed:
            save_pool(experiment.dataset, directory)
    (RESULTS_DIRECTORY / f"{name}.json").write_text(json.dumps(summary, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiments", nargs="+", choices=list(EXPERIMENTS))
    parser.add_argument("--data-directory", type=Path, required=True, help=f"holds {', '.join(DATA_FILES.values())}")
    parser.add_argument("--work-directory", type=Path, default=Path("results"), help="receives traces and reports")
    parser.add_argument("--concurrency", type=int, default=12, help="questions at a time, per data set")
    parser.add_argument("--limit", type=int, default=1000, help="run at most this many questions")
    arguments = parser.parse_args()
    graph = create_reasoning_graph()
    timed_names = [name for name in arguments.experiments if EXPERIMENTS[name].is_timed]

    def run_dataset(dataset: str) -> None:
        for name in arguments.experiments:
            if EXPERIMENTS[name].dataset == dataset and name not in timed_names:
                run_experiment(graph, name, arguments)

    # Data sets run together, so that the last questions of one do not leave the batch nearly empty.
    with ThreadPoolExecutor(len(DATA_FILES)) as executor:
        list(executor.map(run_dataset, DATA_FILES))
    for name in timed_names:
        run_experiment(graph, name, arguments)


if __name__ == "__main__":
    main()
