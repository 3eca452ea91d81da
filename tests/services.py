"""Fixtures for the programs that some tests need. A missing program skips its tests, but fails them in CI."""

import os
import shutil
import socket
import threading
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import psutil
import pytest

from tests.helpers import SMALL_MODEL, wait_until
from tests.vllm_double import VllmDouble


def require_value(value, description):
    if not value:
        (pytest.fail if os.environ.get("ENTRO_GRAPH_REQUIRE_SERVICES") else pytest.skip)(f"Needs {description}.")
    return value


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def run_server(command, health_url, log_file, **options):
    def is_healthy():
        assert process.poll() is None, log_file.read_text()[-3000:]
        with suppress(OSError), urlopen(health_url, timeout=5):
            return True

    with log_file.open("w") as log, psutil.Popen(command, stdout=log, stderr=log, **options) as process:
        try:
            wait_until(is_healthy, timeout=150, interval=0.2)
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for member in [*process.children(recursive=True), process]:
                    member.kill()


@pytest.fixture
def vllm(tiny_directory):
    with VllmDouble(tiny_directory) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def llama_url(tmp_path_factory):
    program = require_value(shutil.which("llama-server"), "llama.cpp's llama-server on PATH")
    from benchmarks.gguf_export import export_gguf

    directory, port = tmp_path_factory.mktemp("llama"), find_free_port()
    export_gguf(SMALL_MODEL, directory / "model.gguf", "F32")
    # One slot in float32, so that equal requests get equal scores.
    options = f"--host 127.0.0.1 --port {port} --parallel 1 --ctx-size 2048 --threads 1 -ctk f32 -ctv f32 -fa off"
    command = [program, "--model", directory / "model.gguf", *options.split()]
    with run_server(command, f"http://127.0.0.1:{port}/health", directory / "server.log"):
        yield f"http://127.0.0.1:{port}/v1"


@pytest.fixture(scope="session")
def postgres_url():
    return require_value(os.environ.get("ENTRO_GRAPH_TEST_POSTGRES"), "a database URL in ENTRO_GRAPH_TEST_POSTGRES")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = require_value(shutil.which("chromium"), "chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
