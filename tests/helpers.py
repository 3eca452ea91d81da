"""Tiny random models, scripted graphs and checks that several test modules share."""

import multiprocessing
import time
import uuid
from functools import cache

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from entro_graph import create_reasoning_graph
from entro_graph.decoding.checkpoint import Checkpoint
from entro_graph.decoding.protocol import SamplingParameters, StepRequest
from entro_graph.testing import ScriptedDecoder

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = {"question": "How many apples are left?"}
LONG_REPLY = "".join(f"We now compute part {letter} here.\n" for letter in "bcdefghijklm") + "The answer is 7."
TINY_SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,  # large enough that wrong attention changes the logits
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}


@cache
def get_tokenizer():
    """A 512-token vocabulary with SmolLM2's chat template, which keeps tiny models quick."""
    tokenizer = Checkpoint(SMALL_MODEL).load_tokenizer()
    return tokenizer.train_new_from_iterator([LONG_REPLY, tokenizer.chat_template, __doc__], 512, show_progress=False)


def create_tiny_model(model_type="llama", **overrides):
    torch.manual_seed(0)
    config = AutoConfig.for_model(model_type, **TINY_SHAPE | {"vocab_size": len(get_tokenizer())} | overrides)
    return AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()


def create_scripted_graph(replies, *, settings=None, graph_options=None, **decoder_options):
    decoder = ScriptedDecoder(replies, **decoder_options)
    settings = {"seed": 0, "strategy": "entroduction"} | (settings or {})
    return create_reasoning_graph(decoder.as_model(), settings=settings, **graph_options or {})


def vote_on(replies, values=QUESTION, **options):
    """Run one chain per reply."""
    settings = {"strategy": "self_consistency", "max_chains": len(replies)} | options.pop("settings", {})
    return create_scripted_graph(replies, settings=settings, **options).invoke(values)


def get_prompt(graph, result):
    return graph.preparer.model.tokenizer.decode(result["reasoning_trace"]["prompt_token_ids"])


def get_path(trace, step_id):
    steps = {step["id"]: step for step in trace["steps"]}
    path = []
    while step_id is not None:
        path.insert(0, steps[step_id])
        step_id = steps[step_id]["parent_id"]
    return path


def summarize_tree(result):
    trace = result["reasoning_trace"]
    return [(step["id"], step["token_ids"], step["action"]) for step in trace["steps"]], trace["votes"]


def create_request(token_ids, max_new_tokens=8, seed=0, **options):
    options.setdefault("sampling", SamplingParameters(1.0))
    return StepRequest(token_ids=list(token_ids), max_new_tokens=max_new_tokens, seed=seed, **options)


def decode_steps(model, requests):
    run_id = uuid.uuid4().hex
    try:
        return model.decoder.submit_steps(requests, run_id=run_id, deadline=None).result()
    finally:
        model.decoder.release_run(run_id)


def wait_until(condition, timeout=10, interval=0.005):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met within {timeout} s."
        time.sleep(interval)


def assert_no_page_leak(model):
    decode_steps(model, [])  # returns after the worker has applied every earlier command
    assert model.decoder.backend.check_integrity() == 0


@torch.inference_mode()
def compute_max_logit_error(plain_model, trace):
    errors = []
    for chain in trace["chains"]:
        path = get_path(trace, chain["last_step_id"])
        reply = [token_id for step in path for token_id in step["token_ids"]]
        logits = plain_model(torch.tensor([trace["prompt_token_ids"] + reply])).logits[0, -len(reply) - 1 : -1]
        actual = torch.tensor([logit for step in path for logit in step["token_logits"]])
        errors.append(float((logits[range(len(reply)), reply] - actual).abs().max()))
    return max(errors)


def get_process_context():
    """Start processes from one that has imported the package, since importing takes seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.helpers", "entro_graph.graph.builder", "entro_graph.decoding.loading"])
    return context
