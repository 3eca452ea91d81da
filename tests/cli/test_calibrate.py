import json

import pytest

from entro_graph import ReasoningSettings, create_reasoning_graph
from entro_graph.errors import SettingsError
from entro_graph.testing import ScriptedDecoder


def get_replies(prompt):
    return [f"The answer is {value}." for value in ([7] * 4 if "easy" in prompt else [1, 1, 2, 3])]


def test_calibrated_file_gives_probabilities_and_holds_back_unsure_answers(run_cli, tmp_path):
    data_file, settings_file = tmp_path / "data.csv", tmp_path / "settings.json"
    rows = [
        f"How many in {'easy' if index < 30 else 'hard'} case {index}?,{1 if index > 47 else 7}" for index in range(50)
    ]
    data_file.write_text("\n".join(["question,answer", *rows]))
    arguments = [
        "calibrate",
        data_file,
        "--output-file",
        settings_file,
        "--strategy",
        "self_consistency",
        "--max-chains",
        4,
    ]
    status, _, stderr = run_cli(*arguments, "--target-error", 0.05, replies=get_replies)
    assert (status, "more." in stderr, settings_file.exists()) == (2, True, False)
    status, stdout, _ = run_cli(*arguments, "--target-error", 0.15, replies=lambda _: pytest.fail("Decoded again."))
    assert (status, "answers 30 of 50" in stdout) == (0, True)

    graph = create_reasoning_graph(
        ScriptedDecoder(get_replies).as_model(), settings=ReasoningSettings.from_file(settings_file)
    )
    results = graph.batch([{"question": "An easy one?"}, {"question": "A hard one?"}])
    assert [result["status"] for result in results] == ["answered", "low_confidence"]
    assert [result["confidence"] for result in results] == pytest.approx([0.97, 0.13], abs=0.04)
    with pytest.raises(SettingsError, match="fitted for strategy='self_consistency'"):
        graph.invoke({"question": "An easy one?"}, context={"strategy": "cot"})
    changes = {"chat_template_kwargs": {"enable_thinking": True}, "answer_type": "open", "answer_instruction": "Guess."}
    for name, value in changes.items():
        with pytest.raises(SettingsError, match=f"fitted for {name}="):
            graph.invoke({"question": "An easy one?"}, context={name: value})
    repeated = graph.invoke({"question": "An easy one?"}, context=results[0]["reasoning_trace"]["settings"])
    assert repeated["confidence"] == results[0]["confidence"]
    arguments = ["eval", data_file, "--settings-file", settings_file, "--output-directory", tmp_path / "results"]
    assert run_cli(*arguments, "--limit", 1, replies=get_replies)[0] == 0
    settings_file.write_text(settings_file.read_text().replace("scripted", "other"))
    status, _, stderr = run_cli("ask", "An easy one?", "--settings-file", settings_file, replies=get_replies)
    assert (status, "fitted for model='other'" in stderr) == (2, True)
    assert json.loads(settings_file.read_text())["schema_version"] == 1


def test_unrelated_file_is_not_overwritten(run_cli, tmp_path):
    (tmp_path / "data.csv").write_text("question,answer\n")
    status, _, stderr = run_cli("calibrate", tmp_path / "data.csv", "--output-file", tmp_path / "data.csv")
    assert (status, "Write to another path" in stderr) == (2, True)
