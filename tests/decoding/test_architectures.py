import pytest
import torch
from transformers import AutoModelForCausalLM

from entro_graph import create_reasoning_graph, load_model
from tests.helpers import (
    QUESTION,
    SMALL_MODEL,
    compute_max_logit_error,
    create_tiny_model,
    get_tokenizer,
)

FORKING = {
    "strategy": "entroduction",
    "seed": 3,
    "epsilon": 0.6,
    "min_chains": 1,
    "max_chains": 2,
    "max_depth": 5,
    "max_step_tokens": 7,
    "max_total_tokens": 700,
    "include_token_data": True,
}
WINDOWED_LAYERS = {"sliding_window": 20, "layer_types": ["sliding_attention", "full_attention"]}


def grow_forked_tree(model):
    for seed in range(20):
        trace = create_reasoning_graph(model, settings=FORKING | {"seed": seed}).invoke(QUESTION)["reasoning_trace"]
        if any(step["action"] == "expand" for step in trace["steps"]):
            return trace
    pytest.fail("No seed gave a fork.")


@pytest.mark.parametrize(
    ("model_type", "overrides", "expected_backend"),
    [
        ("llama", {}, "paged"),
        ("qwen2", {}, "paged"),
        ("qwen3", {}, "paged"),
        ("mistral", {"sliding_window": 20}, "paged"),
        ("gemma", {}, "paged"),
        ("gemma3_text", WINDOWED_LAYERS, "paged"),
        ("granite", {"attention_multiplier": 0.6, "logits_scaling": 2.0, "residual_multiplier": 0.5}, "paged"),
        ("phi3", {"sliding_window": 20}, "paged"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "paged"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "paged"),
        ("mixtral", {"num_local_experts": 4}, "paged"),
        ("gemma2", WINDOWED_LAYERS, "reference"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "reference"),
        ("mamba", {}, "reference"),
    ],
)
def test_forked_tree_matches_plain_forward_pass(model_type, overrides, expected_backend, tmp_path):
    plain_model = create_tiny_model(model_type, **overrides)
    plain_model.save_pretrained(tmp_path)
    get_tokenizer().save_pretrained(tmp_path)
    for model in (load_model((plain_model, get_tokenizer())), load_model(tmp_path, device="cpu", dtype="float32")):
        assert model.backend == expected_backend
        assert compute_max_logit_error(plain_model, grow_forked_tree(model)) < 1e-3


def test_real_model_matches_plain_forward_pass(small_model):
    plain_model = AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    assert compute_max_logit_error(plain_model, grow_forked_tree(small_model)) < 1e-3
