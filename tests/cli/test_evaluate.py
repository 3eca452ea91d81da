import json


def test_eval_prints_and_writes_the_summary(run_cli, tmp_path):
    (tmp_path / "data.csv").write_text("question,answer\nFirst?,4\nSecond?,5\nThird?,6\n")
    arguments = ["eval", tmp_path / "data.csv", "--output-directory", tmp_path / "results", "--offset", 1]
    status, stdout, _ = run_cli(
        *arguments, "--strategy", "cot", "--strategy", "entroduction@2", replies=["The answer is 5."]
    )
    figures = json.loads((tmp_path / "results/summary.json").read_text())["strategies"]["entroduction@2"]
    assert (status, figures["question_count"], figures["accuracy"]) == (0, 2, 0.5)
    assert "50 (9 to 91)" in stdout
    status, _, stderr = run_cli(*arguments, "--strategy", "cot@many")
    assert (status, "max_chains='many'" in stderr) == (2, True)
