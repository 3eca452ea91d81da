import copy
import json
import os
import shutil
import subprocess
import sys
from itertools import product

import pytest
import torch
from langchain_core.caches import InMemoryCache
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, pipeline

from entro_graph import ChatEntro, create_reasoning_graph, load_model
from entro_graph.decoding import checkpoint, loading
from entro_graph.errors import InputError, ModelLoadError, SettingsError
from entro_graph.evaluation.datasets import Example
from entro_graph.evaluation.runner import evaluate_strategies
from entro_graph.models import parity
from tests.helpers import QUESTION, SMALL_MODEL, compute_max_logit_error, create_tiny_model, get_tokenizer

SETTINGS = {"strategy": "cot", "max_total_tokens": 60, "include_token_data": True}


def measure_error(source, plain_model):
    result = create_reasoning_graph(source, settings=SETTINGS).invoke(QUESTION)
    return compute_max_logit_error(plain_model, result["reasoning_trace"])


@pytest.mark.parametrize("form", ["pair", "pipeline", "chat"])
def test_caller_model_works_and_is_unchanged(form, tiny_directory):
    model = create_tiny_model()
    llm = HuggingFacePipeline(
        pipeline=pipeline("text-generation", model, tokenizer=get_tokenizer()), model_id=str(tiny_directory)
    )
    source = {"pair": (model, get_tokenizer()), "pipeline": llm}.get(form) or ChatHuggingFace(llm=llm)
    model.train()
    structure, attention, weights = repr(model), model.config._attn_implementation, copy.deepcopy(model.state_dict())
    assert measure_error(source, model) < 1e-3
    assert (repr(model), model.config._attn_implementation, model.training) == (structure, attention, True)
    torch.testing.assert_close(model.state_dict(), weights, atol=0, rtol=0)


def test_peft_adapter_applies_as_an_object_and_from_a_directory(tiny_directory, tmp_path):
    base_model = create_tiny_model()
    base_model.name_or_path = str(tiny_directory)
    adapted = get_peft_model(base_model, LoraConfig(target_modules=["q_proj", "down_proj"], init_lora_weights=False))
    adapted.eval().save_pretrained(tmp_path)
    assert measure_error((adapted, get_tokenizer()), adapted) < 1e-3
    assert measure_error(load_model(tmp_path, dtype="float32"), adapted) < 1e-3
    assert measure_error((adapted, get_tokenizer()), create_tiny_model()) > 0.1


def test_fine_tuned_object_shares_no_cache_entry_or_results_with_its_base(tmp_path):
    def create_adapted_model(is_enabled):
        adapted = get_peft_model(create_tiny_model(), LoraConfig(target_modules=["q_proj"], init_lora_weights=False))
        if not is_enabled:
            adapted.disable_adapter_layers()
        return adapted

    tuned = create_tiny_model()
    tuned.model.layers[1].mlp.up_proj.weight.data += 1e-3
    variants = [create_tiny_model(), create_tiny_model(), tuned, *map(create_adapted_model, (True, False))]
    models, cache = [load_model((variant, get_tokenizer())) for variant in variants], InMemoryCache()
    for model in models:
        ChatEntro(model=model, cache=cache, settings=SETTINGS).invoke("How many?")
    assert len(cache._cache) == len(models) - 1

    graphs, examples = [create_reasoning_graph(model, settings=SETTINGS) for model in models], [Example("Sum?", "1")]
    for graph in graphs[:2]:
        evaluate_strategies(graph, examples, ["cot"], tmp_path)
    with pytest.raises(InputError, match="another weights_digest"):
        evaluate_strategies(graphs[2], examples, ["cot"], tmp_path)


@pytest.mark.parametrize("backend", ["auto", "reference"])
def test_retrained_directory_shares_no_calibration_or_results_with_its_base(tmp_path, backend):
    directory, examples = tmp_path / "model", [Example("Sum?", "1")]
    create_tiny_model().save_pretrained(directory)
    get_tokenizer().save_pretrained(directory)
    graph = create_reasoning_graph(load_model(directory, backend=backend), settings=SETTINGS)
    evaluate_strategies(graph, examples, ["cot"], tmp_path / "results")
    fitted_for = graph.preparer.describe_vote(graph.preparer.settings)
    calibrated = SETTINGS | {"calibration": {"slope": 1, "intercept": 0, "fitted_for": fitted_for}}

    model = AutoModelForCausalLM.from_pretrained(directory)
    assert load_model((model, get_tokenizer())).weights_digest == fitted_for["weights_digest"]
    model.model.layers[1].mlp.up_proj.weight.data += 1e-3
    model.save_pretrained(directory)
    retrained = load_model(directory, backend=backend)
    for source in ((model, get_tokenizer()), retrained):
        with pytest.raises(SettingsError, match="fitted for weights_digest"):
            create_reasoning_graph(source, settings=calibrated).invoke(QUESTION)
    with pytest.raises(InputError, match="another weights_digest"):
        evaluate_strategies(
            create_reasoning_graph(retrained, settings=SETTINGS), examples, ["cot"], tmp_path / "results"
        )


def test_checkpoint_has_one_digest_in_every_dtype_and_backend(tiny_directory):
    options = product(("float32", "bfloat16"), ("auto", "reference"))
    digests = {load_model(tiny_directory, dtype=dtype, backend=backend).weights_digest for dtype, backend in options}
    assert digests == {load_model((create_tiny_model(), get_tokenizer())).weights_digest}


def test_manifest_with_a_null_digest_resumes_only_by_name(tiny_directory, tmp_path):
    def evaluate_model(model):
        evaluate_strategies(create_reasoning_graph(model, settings=SETTINGS), [Example("Sum?", "1")], ["cot"], tmp_path)

    model, manifest_file = load_model(tiny_directory, dtype="float32"), tmp_path / "manifest.json"
    evaluate_model(model)
    manifest = json.loads(manifest_file.read_text())
    manifest_file.write_text(json.dumps(manifest | {"weights_digest": None}))
    with pytest.raises(InputError, match="another weights_digest"):
        evaluate_model((AutoModelForCausalLM.from_pretrained(tiny_directory), get_tokenizer()))
    evaluate_model(model)
    assert json.loads(manifest_file.read_text()) == manifest


@pytest.mark.parametrize(
    ("dtype", "quantization"), [("auto", "auto"), ("bfloat16", "none"), ("float16", "none"), ("auto", "int8")]
)
def test_reduced_precision_stays_close(tiny_directory, dtype, quantization):
    model = load_model(tiny_directory, device="cpu", dtype=dtype, quantization=quantization)
    assert (model.backend, model.quantization) == ("paged", quantization.replace("auto", "none"))
    assert dtype in ("auto", model.dtype)
    assert measure_error(model, create_tiny_model()) < 0.5


@pytest.mark.parametrize(("bound", "expected"), [(100.0, "int8"), (0.0, "none")])
def test_parity_check_decides_once_per_checkpoint(tiny_directory, tmp_path, monkeypatch, bound, expected):
    directory = shutil.copytree(tiny_directory, tmp_path / "model")
    monkeypatch.setattr(loading, "_MIN_AUTO_INT8_PARAMETERS", 0)
    for name, value in {"MAX_MEAN_KL": bound, "MAX_WORST_KL": bound, "MIN_ACTION_AGREEMENT": 0}.items():
        monkeypatch.setattr(parity, name, value)
    assert load_model(directory, device="cpu").quantization == expected
    monkeypatch.setattr(parity, "check_parity", lambda *_: pytest.fail("The cached result was not used."))
    assert load_model(directory, device="cpu").quantization == expected
    assert load_model(directory, device="cpu", dtype="float32").quantization == "none"


def test_retrained_checkpoint_does_not_reuse_cached_weights(tiny_directory, tmp_path):
    directory = shutil.copytree(tiny_directory, tmp_path / "model")
    load_model(directory, device="cpu", quantization="int8")
    retrained = create_tiny_model(initializer_range=0.05)
    retrained.save_pretrained(directory)
    assert measure_error(load_model(directory, device="cpu", quantization="int8"), retrained) < 0.1


def test_remote_code_runs_only_on_request(tiny_directory, tmp_path):
    directory, marker_file = shutil.copytree(tiny_directory, tmp_path / "model"), tmp_path / "executed"
    (directory / "custom.py").write_text(
        f"open({str(marker_file)!r}, 'w').close()\n"
        "from transformers import LlamaConfig, LlamaForCausalLM\n"
        "class Config(LlamaConfig):\n    model_type = 'custom'\n"
        "class Model(LlamaForCausalLM):\n    config_class = Config\n"
    )
    config = json.loads((directory / "config.json").read_text())
    config |= {
        "model_type": "custom",
        "auto_map": {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"},
    }
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelLoadError, match="trust_remote_code=True"):
        load_model(directory)
    assert not marker_file.exists()
    assert measure_error(load_model(directory, dtype="float32", trust_remote_code=True), create_tiny_model()) < 1e-3


@pytest.mark.parametrize("model_type", ["bert", "t5", "vit"])
def test_non_causal_model_is_refused(model_type, tmp_path):
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    with pytest.raises(ModelLoadError, match="not a causal language model"):
        load_model(tmp_path)


def test_gated_model_names_the_remedy(monkeypatch):
    def raise_error(*_):
        raise OSError("You are trying to access a gated repo.")

    monkeypatch.setattr(checkpoint, "find_adapter_config_file", raise_error)
    with pytest.raises(ModelLoadError, match="accept its licence"):
        load_model("owner/model")


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("/missing/model", {}, "Check the hub name or directory"),
        (object(), {}, "Cannot read logits"),
        (SMALL_MODEL, {"dtype": "int4"}, "dtype='int4'"),
        (SMALL_MODEL, {"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_model_or_option_is_refused(source, options, message):
    with pytest.raises(ModelLoadError, match=message):
        load_model(source, **options)


def test_hub_timeout_of_years_is_accepted():
    # With telemetry, an earlier request with a short timeout would open the connection.
    environment = os.environ | {"HF_HUB_ETAG_TIMEOUT": "1500000000", "HF_HUB_DISABLE_TELEMETRY": "1"}
    code = f"from {checkpoint.__name__} import Checkpoint; print(Checkpoint({SMALL_MODEL!r}).load_config().model_type)"
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert process.stdout == "llama\n", process.stderr
