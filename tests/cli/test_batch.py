import csv
import json

import pytest
from filelock import FileLock

from entro_graph.errors import DecoderError
from tests.batch.scripted_cli import get_replies

QUESTIONS = ["Größe, how many is 1?", '"Hamlet" has how many: 2?']
CLEAN = 'question\n"Größe, how many is 1?"\n"""Hamlet"" has how many: 2?"\n'


@pytest.fixture
def run_batch(run_cli, tmp_path):
    def run_command(content, *options, name="in.csv", output_name="out.jsonl", replies=get_replies):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        arguments = ("batch", tmp_path / name, "--output-file", tmp_path / output_name, "--strategy", "cot", *options)
        status, _, stderr = run_cli(*arguments, replies=replies)
        return status, stderr

    return run_command


def read_records(directory):
    return [json.loads(line) for line in (directory / "out.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", CLEAN),
        ("in.csv", "\n".join(["Question", *QUESTIONS])),
        ("in.CSV", "\ufeffQuestion\r\n\r\nID;QUESTION ;\r\n;;\r\n1;{};\r\n\r\n2; {};\r\n".format(*QUESTIONS)),
        ("in.csv", "sep=;\nSurvey, March\nquestion;note\r{};a\r{}".format(*QUESTIONS)),
        ("in.csv", "Question\nid;question;2026\n1;{};a\n2;{};b".format(*QUESTIONS)),
        ("in.csv", "id;question;type\n1;{};bug\n\n2;{};question".format(*QUESTIONS)),
        ("in.tsv", "id\tquestion\n1\t{}\n2\t{}\n".format(*QUESTIONS)),
        ("in.csv", ',question,type\n0,"{}" ,question\n1,{},bug\n'.format(*QUESTIONS)),
        ("in.txt", "id\tquestion\n1\t{}\n2\t{}\n".format(*QUESTIONS)),
        ("in.txt", "\ufeff{}\r\n \r\n{}".format(*QUESTIONS)),
        ("in.jsonl", f"\ufeff{json.dumps({'Question': QUESTIONS[0]})}\r\n\r\n{json.dumps(QUESTIONS[1])}"),
        ("in.json", json.dumps([{"question": text} for text in QUESTIONS], indent=1)),
    ],
)
def test_files_as_people_save_them(run_batch, tmp_path, name, content):
    prompts = []
    status, _ = run_batch(content, name=name, replies=lambda prompt: prompts.append(prompt) or get_replies(prompt))
    assert (status, [record["answer"] for record in read_records(tmp_path)]) == (0, ["1", "2"])
    assert {prompt.partition("user: ")[2].strip() for prompt in prompts} == {*QUESTIONS}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.csv", "Survey\nid;text\n1;How many?", "--question-column; the columns are: 'id', 'text'."),
        ("in.csv", "question,Question\na,b", "the columns are: 'question#1', 'Question#2'."),
        ("in.jsonl", '{"id": 1, "text": "How many?"}', "the columns are: 'id', 'text'."),
        ("in.csv", 'id,question\n1,"How many?\n2,"And, now?"\n', "line 2 opens a quotation mark"),
        ("in.csv", "question\nHow many?".encode("utf-16"), "Save it as UTF-8"),
        ("in.csv", 'id,question\n1,"How many?\n2,And now?\n3,A nail of 5"\n', "encloses the numbered rows"),
        ("in.jsonl", '[\n{"question":\n"How many?"}]', "belongs in a .json file"),
        ("in.csv", "Type,question\nBy,Ada\n\nid,question\n1,How many?", "rows 1 and 4 both look like a header"),
        ("in.csv", "Type,question,\n,,\nid,question,note\n1,How many?,a", "rows 1 and 3 both look like a header"),
        ("in.csv", "Type,question\nid,question,my note\n1,How many?,a", "rows 1 and 2 both look like a header"),
        ("in.csv", "", "it is empty"),
        ("in.csv", "question\n", "no questions"),
    ],
)
def test_unusable_file_names_the_cause_and_writes_nothing(run_batch, tmp_path, name, content, message):
    status, stderr = run_batch(content, name=name)
    assert (status, message in stderr, [path.name for path in tmp_path.iterdir()]) == (2, True, [name])


def test_bad_rows_are_recorded_in_order_with_their_columns(run_batch, tmp_path):
    content = f"id,text\na,How many: 1?\nb,\nc,One, two\nd,{'word ' * 9000}\ne,How many: 5?\n"
    assert run_batch(content, "--question-column", "Text") == (0, "5 rows, 3 with an error.\n")
    records = read_records(tmp_path)
    assert [record.get("answer") or record["error"][:20] for record in records] == [
        "1", "line 3 has an empty ", "line 4 has more cell", "The prompt has 9004 ", "5",
    ]  # fmt: skip
    assert records[0] == {
        "input": {"id": "a", "text": "How many: 1?"},
        "answer": "1",
        "confidence": 0.5,
        "status": "answered",
    }
    assert records[2]["input"] == {"id": "c", "text": "One,two"}


@pytest.mark.parametrize("output_name", ["out.jsonl", "out.csv"])
def test_rerun_repairs_a_file_cut_at_any_byte(run_batch, tmp_path, output_name):
    content = 'question\n"How ""many""\nis 1?"\nHow many ü 2?\n'
    run_batch(content, output_name=output_name)
    complete = (tmp_path / output_name).read_bytes()
    for size in range(0, len(complete), 7):
        (tmp_path / output_name).write_bytes(complete[:size])
        assert run_batch(content, output_name=output_name)[0] == 0
        assert (tmp_path / output_name).read_bytes() == complete


@pytest.mark.parametrize("output_name", ["out.jsonl", "out.csv"])
def test_output_with_a_deleted_result_is_refused_and_a_deleted_output_starts_anew(run_batch, tmp_path, output_name):
    run_batch(CLEAN, output_name=output_name)
    lines = (tmp_path / output_name).read_bytes().splitlines(keepends=True)
    (tmp_path / output_name).write_bytes(b"".join([*lines[:-2], lines[-1]]))
    assert "Result 1 in" in run_batch(CLEAN, output_name=output_name)[1]
    (tmp_path / output_name).unlink()
    assert run_batch(CLEAN, "--seed", 2, output_name=output_name)[0] == 0


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("in.csv", "question\nQuestion, how many is 1?", [{"question": "Question, how many is 1?"}]),
        (
            "in.tsv",
            'n\tquestion\na\t"Who?\nb\tIs it 5"\n',
            [{"n": "a", "question": '"Who?'}, {"n": "b", "question": 'Is it 5"'}],
        ),
        ("in.jsonl", '{"question": "Is it?", "a": NaN, "b": 1e400}', [{"question": "Is it?", "a": None, "b": "1e400"}]),
    ],
)
def test_odd_values_stay_in_their_rows(run_batch, tmp_path, name, content, expected):
    run_batch(content, name=name)
    assert [record["input"] for record in read_records(tmp_path)] == expected


@pytest.mark.parametrize("header", [",question,type", "id,question,type", "id,question,type,"])
@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_row_with_the_column_name_as_a_value_is_data(run_batch, tmp_path, header, separator):
    run_batch(separator.join([header, "T1,Cannot log in,bug", "T2,Reset my password,question"]))
    assert [record["input"]["type"] for record in read_records(tmp_path)] == ["bug", "question"]


def test_results_of_another_run_are_never_overwritten(run_batch, tmp_path):
    run_batch(CLEAN)
    records = read_records(tmp_path)
    assert "another input" in run_batch(CLEAN + "More?\n")[1]
    assert "another top_k" in run_batch(CLEAN, "--top-k", 3)[1]
    with FileLock(tmp_path / "out.jsonl.lock"):
        assert "Another process" in run_batch(CLEAN)[1]
    assert "cannot be resumed" in run_batch(CLEAN, output_name="in.csv")[1]
    assert (read_records(tmp_path), (tmp_path / "in.csv").read_text()) == (records, CLEAN)


def test_decoder_fault_stops_the_run_and_a_rerun_completes_it(run_batch, tmp_path):
    def fail_second_row(prompt):
        if "Hamlet" in prompt:
            raise DecoderError("The server is down.")
        return get_replies(prompt)

    assert run_batch(CLEAN, replies=fail_second_row) == (
        1,
        "The finished results are saved. Run the same command to continue.\nError: The server is down.\n",
    )
    run_batch(CLEAN)
    assert [record["answer"] for record in read_records(tmp_path)] == ["1", "2"]


def test_csv_output_keeps_formulas_as_text_and_input_columns_whole(run_batch, tmp_path):
    content = "question,answer,=A1\n@Who is it?,-5,+1+cmd\n"
    run_batch(content, output_name="out.csv", replies=["The answer is =SUM(A1)"])
    assert list(csv.reader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines())) == [
        ["question", "answer", "'=A1", "result_answer", "result_confidence", "result_status", "result_error"],
        ["'@Who is it?", "-5", "'+1+cmd", "'=SUM(A1)", "0.5", "answered", ""],
    ]


def test_render_draws_what_ask_saved(run_cli, tmp_path):
    _, stdout, _ = run_cli("ask", "How many is 3?", "--json", "--html-file", tmp_path / "ask.html", replies=get_replies)
    (tmp_path / "result.json").write_text(stdout)
    assert run_cli("render", tmp_path / "result.json", "--html-file", tmp_path / "render.html")[0] == 0
    assert (tmp_path / "render.html").read_text() == (tmp_path / "ask.html").read_text()
