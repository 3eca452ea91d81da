import json
import subprocess
import sys

import pytest

from tests.helpers import SMALL_MODEL

REPLY = "First we add them.\nThe answer is 5."


def test_tree_goes_to_stderr_and_the_answer_to_stdout(run_cli):
    status, stdout, stderr = run_cli("ask", "How many?", "--strategy", "entroduction", replies=[REPLY])
    assert (status, stdout.splitlines()[-1]) == (0, "Answer: 5")
    assert all(text in stderr for text in ("entropy", "1.000", "deepen", "First we add them."))


def test_json_with_stdin_options_and_a_settings_file(run_cli, tmp_path):
    settings_file = tmp_path / "settings.json"
    settings_file.write_text('{"seed": 7, "max_chains": 9}', encoding="utf-8-sig")
    arguments = [
        "--json",
        "--settings-file",
        settings_file,
        "--max-chains",
        2,
        "--choices",
        "5, 6",
        "--include-token-data",
    ]
    status, stdout, _ = run_cli("ask", "-", *arguments, replies=[REPLY], stdin="\ufeffWähle\r\n".encode())
    result = json.loads(stdout)
    trace = result["reasoning_trace"]
    assert (status, result.keys()) == (0, {"answer", "confidence", "status", "reasoning_trace"})
    assert (trace["question"], trace["steps"][0]["token_logits"][0]) == ("Wähle", 0)
    assert [trace["settings"][name] for name in ("seed", "max_chains", "choices")] == [7, 2, ["5", "6"]]


def test_markup_and_escape_sequences_stay_text(run_cli):
    _, stdout, stderr = run_cli("ask", "Explain", replies=["[red]a[/x] \x1b[2J :smile:"])
    assert "[red]a[/x] \\x1b[2J :smile:" in stdout
    assert "\x1b" not in stdout + stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "question is empty"),
        (["Why?", "--epsilon", "2"], "epsilon=2"),
        (["Why?", "--strategy", "best"], "unknown strategy"),
        (["Why?", "--chat-template-kwargs", "{"], "not valid JSON"),
        (["Why?", "--settings-file", "missing.json"], "missing.json"),
        (["Why?", "--model", "/missing/model"], "Cannot load the model"),
        (["word " * 9000, "--model", SMALL_MODEL, "--dtype", "float32"], "context window holds 8192"),
    ],
)
def test_bad_input_exits_2_with_one_message(run_cli, arguments, message):
    status, stdout, stderr = run_cli("ask", *arguments)
    assert (status, stdout, len(stderr.strip().splitlines())) == (2, "", 1)
    assert message in stderr


@pytest.mark.parametrize("arguments", [["--help"], ["ask", "--help"], ["ask", "Why?", "--max-chains", "0"]])
def test_help_and_bad_options_import_no_heavy_library(arguments):
    command = [sys.executable, "-X", "importtime", "-c", "from entro_graph.cli.main import main; main()", *arguments]
    modules = {
        line.rpartition("|")[2].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "typer" in modules
    assert not modules & {"torch", "transformers", "langgraph", "langchain_core"}
