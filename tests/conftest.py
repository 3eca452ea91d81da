import os
import signal

import pytest

os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported, which torch may do early

from entro_graph import load_model
from tests.helpers import SMALL_MODEL, create_tiny_model, get_tokenizer

pytest_plugins = ["tests.services"]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and the Ctrl-C tests send it


@pytest.fixture(scope="session", autouse=True)
def isolate_disk_cache(tmp_path_factory):
    os.environ["ENTRO_GRAPH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def small_model():
    return load_model(SMALL_MODEL, device="cpu", dtype="float32")


@pytest.fixture
def tiny_model():
    model = load_model((create_tiny_model(), get_tokenizer()))
    yield model
    model.close()


@pytest.fixture(scope="session")
def tiny_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    create_tiny_model().save_pretrained(directory)
    get_tokenizer().save_pretrained(directory)
    return directory
