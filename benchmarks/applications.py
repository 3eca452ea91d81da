"""Run the application cases with default settings. The cases and their labels were written by a model."""

import argparse
import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from entro_graph import create_reasoning_graph
from entro_graph.settings import DEFAULT_MODEL

CASES_FILE = Path(__file__).with_name("application_cases.jsonl")


def check_result(case: dict[str, Any], result: dict[str, Any]) -> dict[str, bool]:
    answer, trace = result["answer"] or "", result["reasoning_trace"]
    match case["kind"]:
        case "classification":
            return {"valid label": answer in case["choices"], "correct": answer == case["expected"]}
        case "unanswerable":
            return {"abstains or confidence < 0.5": not answer or result["confidence"] < 0.5, "abstains": not answer}
        case "open":
            is_open = trace["settings"]["answer_type"] == "open"
            return {"whole reply": is_open and result["status"] == "answered"}
        case _:
            is_number = trace["settings"]["answer_type"] == "number"
            return {
                "correct": answer == case["expected"] if is_number else case["expected"].casefold() in answer.casefold()
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results_file", type=Path, help="results are appended here, and a rerun resumes")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    cases = [json.loads(line) for line in CASES_FILE.read_text(encoding="utf-8").splitlines()]
    with arguments.results_file.open("a+", encoding="utf-8", buffering=1) as file:
        file.seek(0)
        results = {result["index"]: result for result in map(json.loads, file)}
        if indices := [index for index in range(len(cases)) if index not in results]:
            graph = create_reasoning_graph(arguments.model, settings={"seed": 1, "prompt_date": "2027-01-08"})
            inputs = [
                {key: cases[index].get(key) for key in ("question", "documents", "choices")}
                | {"messages": cases[index].get("messages", [])}
                for index in indices
            ]
            for position, result in graph.batch_as_completed(inputs, {"max_concurrency": 12}):
                results[indices[position]] = result | {"index": indices[position], "messages": None}
                print(json.dumps(results[indices[position]]), file=file)
    outcomes = defaultdict(list)
    for index, case in enumerate(cases):
        for name, has_passed in check_result(case, results[index]).items():
            outcomes[case["kind"], name].append(has_passed)
    for (kind, name), values in outcomes.items():
        print(f"| {kind} | {name} | {sum(values)} of {len(values)} |")


if __name__ == "__main__":
    main()
