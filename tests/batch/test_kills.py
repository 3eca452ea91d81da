import csv
import json
import random
import signal
import sys
import time

import pytest

from entro_graph.cli import options
from entro_graph.cli.main import main
from entro_graph.testing import ScriptedDecoder
from tests.batch.scripted_cli import get_replies
from tests.helpers import get_process_context, wait_until

ROW_COUNT = 600


def run_command(*arguments):
    options.load_model = lambda **_: ScriptedDecoder(get_replies).as_model()
    sys.argv = [
        "entro-graph",
        "batch",
        *map(str, arguments),
        "--strategy",
        "cot",
        "--concurrency",
        "2",
        "--answer-type",
        "number",
    ]
    main()


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_batch_killed_at_twenty_random_moments_has_one_result_per_row(tmp_path, name):
    input_file, output_file, generator = tmp_path / "in.csv", tmp_path / name, random.Random(0)
    input_file.write_text("question\n" + "".join(f'"How many\nis {index}?"\n' for index in range(ROW_COUNT)))

    def get_size():
        return output_file.stat().st_size if output_file.exists() else 0

    for attempt in range(21):
        process = get_process_context().Process(target=run_command, args=(input_file, "--output-file", output_file))
        size = get_size()
        process.start()
        if attempt < 20:
            if attempt % 4:  # the other kills land while the run starts
                wait_until(lambda size=size: get_size() > size, timeout=60)
            time.sleep(generator.uniform(0, 0.05))
            process.kill()
        process.join()
        assert process.exitcode == (-signal.SIGKILL if attempt < 20 else 0)
    with output_file.open(encoding="utf-8-sig", newline="") as file:
        records = csv.DictReader(file) if name == "out.csv" else map(json.loads, file)
        assert [record["answer"] for record in records] == [str(index) for index in range(ROW_COUNT)]
