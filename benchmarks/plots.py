"""Draws the plots of docs/adaptive.md from the summary that `benchmarks.headline` stored. Needs the `bench` group.

python -m benchmarks.plots
"""

import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from benchmarks.pools import RESULTS_DIRECTORY
from entro_graph.settings import parse_strategy

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"


def draw_accuracy(axes: Any, summary: dict[str, Any]) -> None:
    strategies = summary["datasets"]["all"]
    for family in ("adaptive", "self_consistency", "adaptive_consistency", "entroduction", "cot"):
        points = {name: metrics for name, metrics in strategies.items() if parse_strategy(name)["strategy"] == family}
        tokens = [metrics["tokens"] for metrics in points.values()]
        accuracies = [100 * metrics["accuracy"]["mean"] for metrics in points.values()]
        axes.plot(tokens, accuracies, "o-", label=family)
        for name, *position in zip(points, tokens, accuracies, strict=True) if len(points) > 1 else ():
            settings = {"min_chains": 4} | parse_strategy(name)
            label = settings[{"adaptive": "effort", "entroduction": "min_chains"}.get(family, "max_chains")]
            offset = 6 if family == "adaptive" else -13
            axes.annotate(label, position, xytext=(0, offset), textcoords="offset points", ha="center", fontsize=8)
    question_count = sum(summary["question_counts"].values())
    axes.set(xlabel="output tokens per question", ylabel=f"accuracy on {question_count} questions, %")
    axes.set_xlim(left=0)
    axes.margins(y=0.15)


def draw_reliability(axes: Any, summary: dict[str, Any]) -> None:
    axes.plot([0, 1], [0, 1], ":", color="gray")
    for name in ("before", "after"):
        metrics = summary["calibration"]["all"][name]
        confidences, accuracies, shares = zip(*metrics["bins"], strict=True)
        label = f"{name} calibrate: Brier score {metrics['brier_score']:.3f}"
        axes.scatter(confidences, accuracies, [8 + 400 * share for share in shares], label=label, alpha=0.8)
    axes.set(xlabel="confidence (area: share of the questions)", ylabel="share of correct answers")


def main() -> None:
    summary = json.loads((RESULTS_DIRECTORY / "headline.json").read_text())
    for name, draw_plot in (("accuracy", draw_accuracy), ("reliability", draw_reliability)):
        figure, axes = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
        draw_plot(axes, summary)
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False, loc="lower right")
        figure.savefig(DOCS_DIRECTORY / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
