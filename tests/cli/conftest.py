import io
import sys

import pytest

from entro_graph.cli import options
from entro_graph.cli.main import main
from entro_graph.testing import ScriptedDecoder


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """Return a function that runs the command, and gives its exit status, stdout and stderr."""

    def run_command(*arguments, replies=None, stdin=b""):
        if replies:
            monkeypatch.setattr(options, "load_model", lambda **_: ScriptedDecoder(replies).as_model())
        monkeypatch.setattr(sys, "argv", ["entro-graph", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, *capsys.readouterr()

    return run_command
