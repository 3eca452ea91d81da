import hashlib
import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from entro_graph.errors import InputError
from entro_graph.evaluation import downloads
from entro_graph.evaluation.datasets import Example, read_dataset

OPTIONS = [{"label": "A", "text": "sea"}, {"label": "B", "text": "sky"}]


@pytest.mark.parametrize(
    ("file_name", "content", "expected"),
    [
        ("gsm8k.jsonl", {"question": "Sum?", "answer": "2 + 3\n#### 1,005"}, ("Sum?", "1,005", "number")),
        (
            "svamp.json",
            [{"Body": "Two.", "Question": "Sum?", "Equation": "", "Answer": 2.0}],
            ("Two. Sum?", "2.0", "number"),
        ),
        (
            "task.json",
            {"examples": [{"input": "Wet?", "target_scores": {"Yes": 0, "No": 1}}]},
            ("Wet?", "No", "yes_no"),
        ),
        (
            "csqa.jsonl",
            {"answerKey": "B", "question": {"stem": "Up?", "choices": OPTIONS}},
            ("Up?\n(A) sea\n(B) sky", "B", "choice"),
        ),
        ("own.jsonl", {"Question": "Who?", "answer": "old", "expected": "Ada"}, ("Who?", "Ada", "text")),
    ],
)
def test_json_formats(tmp_path, file_name, content, expected):
    (tmp_path / file_name).write_text(json.dumps(content) + "\n\n")
    assert read_dataset(tmp_path / file_name) == [Example(*expected)]


@pytest.mark.parametrize(
    "text",
    [
        'question,answer\n"Größe, in m?",4\n',
        "\ufeffMy title\r\n\r\nQuestion ;Expected Answer;\r\n;;\r\nGröße, in m?; 4;\r\n",
        "id\tLABEL\tquestion\n1\t4\tGröße, in m?",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    (tmp_path / "data.csv").write_bytes(text.encode())
    assert read_dataset(tmp_path / "data.csv") == [Example("Größe, in m?", "4", "number")]


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("a.csv", b"q,a\n1,2", "no header row"),
        ("a.csv", b"question,answer\nSum?,1,250", "line 2 has more cells"),
        ("a.csv", b"question,answer\nSum?,\n", "line 2: needs a question"),
        ("a.csv", b"question,answer\n\xf6,1", "utf-8"),
        ("a.jsonl", b'\n{"question"', "line 2 is not JSON"),
        ("a.jsonl", b'{"question": "Sum?", "answer": null}', "line 1: needs a question"),
        ("a.json", b"{}", "no questions"),
    ],
)
def test_bad_file_names_the_cause(tmp_path, file_name, content, message):
    (tmp_path / file_name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / file_name)


def test_named_dataset_is_checked_and_downloaded_once(tmp_path, monkeypatch):
    content = b'{"question": "Sum?", "answer": 5}'
    (tmp_path / "test.jsonl").write_bytes(content)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/test.jsonl"
        monkeypatch.setitem(downloads.NAMED_DATASETS, "gsm8k", (url, "0" * 64))
        with pytest.raises(InputError, match="SHA-256"):
            read_dataset("gsm8k")
        monkeypatch.setitem(downloads.NAMED_DATASETS, "gsm8k", (url, hashlib.sha256(content).hexdigest()))
        examples = read_dataset("gsm8k")
        server.shutdown()
    assert read_dataset("gsm8k") == examples == [Example("Sum?", "5", "number")]
