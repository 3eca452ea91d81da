"""Reports resident memory during two long runs.

python -m benchmarks.memory questions rows
"""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from entro_graph import create_reasoning_graph, load_model
from entro_graph.batch.inputs import QuestionFile
from entro_graph.batch.outputs import create_output_file
from entro_graph.batch.runner import answer_file
from entro_graph.files.rows import open_text
from entro_graph.graph.compiled import ReasoningGraph
from entro_graph.testing import ScriptedDecoder
from tests.helpers import create_tiny_model, get_tokenizer


def answer_rows(graph: ReasoningGraph, row_count: int) -> None:
    sizes = []

    def record_memory(finished_count: int, _total: int) -> None:
        if finished_count and finished_count % (row_count // 10) == 0:
            sizes.append(round(psutil.Process().memory_info().rss / 2**20))

    with tempfile.TemporaryDirectory() as directory:
        input_file, start = Path(directory, "questions.csv"), time.perf_counter()
        input_file.write_text("question\n" + "".join(f"How many is {index} plus 2?\n" for index in range(row_count)))
        with open_text(input_file) as file:
            questions = QuestionFile(input_file, file, None)
            output = create_output_file(input_file.with_suffix(".jsonl"), questions.columns, questions.column)
            counts = answer_file(graph, questions, output, concurrency=16, report_progress=record_memory)
    print(f"{counts} in {time.perf_counter() - start:.0f} s; MiB after each tenth: {sizes}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", choices=["questions", "rows"])
    runs = parser.parse_args().runs
    if "questions" in runs:
        # The KV cache keeps idle pages up to its bound, so a small one shows whether anything else grows.
        model = load_model((create_tiny_model(), get_tokenizer()), kv_cache_bytes=4 * 2**20)
        settings = {"strategy": "entroduction", "min_chains": 2, "max_chains": 3}
        settings |= {"max_step_tokens": 5, "max_total_tokens": 150}
        answer_rows(create_reasoning_graph(model, settings=settings), 2000)
    if "rows" in runs:
        model = ScriptedDecoder(["The answer is 4."]).as_model()
        answer_rows(create_reasoning_graph(model, settings={"strategy": "cot"}), 100_000)


if __name__ == "__main__":
    main()
