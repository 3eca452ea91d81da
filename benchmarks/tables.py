"""Prints the tables of docs/results.md from the stored summaries.

python -m benchmarks.tables gsm8k svamp ablations
"""

import json
import sys

from benchmarks.pools import RESULTS_DIRECTORY
from entro_graph.rendering.summary import format_rows

for name in sys.argv[1:]:
    summary = json.loads((RESULTS_DIRECTORY / f"{name}.json").read_text())
    header, *rows = format_rows(summary)
    print(f"\n{name}, {next(iter(summary['strategies'].values()))['question_count']} questions\n")
    for cells in [header, ["---"] * len(header), *([f"`{row[0]}`", *row[1:]] for row in rows)]:
        print(f"| {' | '.join(cells)} |")
