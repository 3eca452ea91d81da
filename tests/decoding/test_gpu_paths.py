"""The GPU attention paths, run on a CPU: Triton's kernels under its interpreter."""

import pytest
import torch

pytest.importorskip("triton")

from entro_graph import load_model
from entro_graph.decoding.paged.cuda_runner import CudaRunner
from entro_graph.decoding.paged.model_runner import ModelRunner
from entro_graph.decoding.paged.triton_attention import TritonAttention
from tests.helpers import create_request, create_tiny_model, decode_steps, get_tokenizer


@pytest.mark.parametrize("window", [None, 20])
@pytest.mark.parametrize("path", ["triton", "gathered"])
def test_gpu_attention_paths_match_the_cpu_path(path, window, monkeypatch):
    plain_model = create_tiny_model("mistral", sliding_window=window)
    requests = [create_request(range(3, length), 4, seed=length) for length in (8, 65, 140)]
    expected = decode_steps(load_model((plain_model, get_tokenizer())), requests)
    model = load_model((plain_model, get_tokenizer()))
    backend = model.decoder.backend
    if path == "triton":
        backend.runner = CudaRunner(backend.runner.model, backend.runner.cache, should_compile=False)
    else:
        monkeypatch.setattr(
            ModelRunner,
            "create_decode_group",
            lambda self, rows, tables: self._create_gathered_group(rows[:, None], tables),
        )
    for actual_step, expected_step in zip(decode_steps(model, requests), expected, strict=True):
        assert actual_step.token_logits == pytest.approx(expected_step.token_logits, abs=1e-4)


def test_cuda_runner_refuses_a_wrong_kernel(tiny_model, monkeypatch):
    runner = tiny_model.decoder.backend.runner
    monkeypatch.setattr(TritonAttention, "attend", lambda _, query, *__: torch.zeros_like(query))
    with pytest.raises(RuntimeError, match="relative error"):
        CudaRunner(runner.model, runner.cache, should_compile=False)
