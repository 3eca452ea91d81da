"""Connects to a server, and finds out what it serves and which scores it returns."""

import math
import re
from typing import Any
from urllib.parse import urlsplit

from entro_graph.decoding.checkpoint import Checkpoint, get_context_length
from entro_graph.decoding.protocol import TOP_LOGPROB_COUNT, LoadedModel, SamplingParameters
from entro_graph.decoding.server.client import CompletionClient, ServerOptions, compute_log_total
from entro_graph.decoding.server.decoder import LoopThread, ServerDecoder
from entro_graph.decoding.server.steps import Server
from entro_graph.decoding.tokenization import ChatTokenizer
from entro_graph.errors import DecoderError, ModelLoadError

_PROBE_TEXT = "The days of the week are Monday, Tuesday,"
_TOLERANCE = 0.05


def connect_to_server(checkpoint: Checkpoint, options: ServerOptions) -> LoadedModel:
    """Read the tokenizer and the config from `checkpoint`, and leave the weights to the server."""
    url = urlsplit(options.base_url)
    if url.scheme not in ("http", "https") or not url.netloc or "@" in url.netloc or url.query:
        raise ModelLoadError("base_url must look like http://host:8000/v1. Pass credentials as api_key.")
    if options.api_key and not re.fullmatch(r"[!-~]+", options.api_key):
        raise ModelLoadError("api_key holds a space, a line break or a character outside ASCII.")
    if (config := checkpoint.load_config()) is None:
        raise ModelLoadError(f"{checkpoint.name!r} is an adapter. With base_url, name a model that has a config.json.")
    tokenizer = checkpoint.load_chat_tokenizer(config)
    loop, client = LoopThread(), CompletionClient(options, tokenizer)
    try:
        server = loop.submit(_probe_server(client, tokenizer, checkpoint.name, config)).result()
    except BaseException as error:
        loop.stop_after(client.close())
        if isinstance(error, (DecoderError, ModelLoadError)):
            raise ModelLoadError(f"Cannot use the server. {error}") from None
        raise
    return LoadedModel(
        # A resume and a cache compare names, and other weights can share a tokenizer.
        name=checkpoint.name + ("" if client.model_id == checkpoint.name else f" served as {client.model_id}"),
        decoder=ServerDecoder(server, loop),
        tokenizer=tokenizer,
        context_length=server.context_length,
        device="server",
        dtype="server",
        quantization="server",
        backend="server",
        has_raw_logits=server.has_raw_logits,
    )


async def _probe_server(client: CompletionClient, tokenizer: ChatTokenizer, name: str, config: Any) -> Server:
    models = await client.list_models()
    matches = [model for model in models if model["id"] == name] or models
    if len(matches) > 1:
        raise ModelLoadError(f"It serves {[model['id'] for model in models]}, and none of them is {name!r}.")
    model, vocabulary_size = matches[0], config.get_text_config().vocab_size
    client.model_id = model["id"]

    prompt = tokenizer.encode(_PROBE_TEXT)
    # Scores taken after temperature and top-k would differ between these.
    plain = await client.complete(prompt, 1, SamplingParameters(1.0))
    filtered = await client.complete(prompt, 4, SamplingParameters(0.5, top_k=1))
    if not plain.tokens or not filtered.tokens:
        raise ModelLoadError("It returns no log-probabilities.")
    ids = [token.token_id for token in filtered.tokens if token.token_id not in tokenizer.eos_token_ids]
    if _get_ascii_letters(tokenizer.decode(ids)) != _get_ascii_letters(filtered.text):
        raise ModelLoadError(f"It serves {model['id']!r}, whose tokenizer is not that of {name!r}.")
    scores, other_scores = plain.tokens[0].top_scores, filtered.tokens[0].top_scores
    is_raw = math.isclose(scores[-1], other_scores[-1], rel_tol=0.1, abs_tol=1.0)
    # The likeliest tokens hold at most all of the probability, and at least their share of the vocabulary.
    min_log_total = math.log(min(len(scores), TOP_LOGPROB_COUNT) / vocabulary_size)
    returns_logits = not min_log_total - _TOLERANCE <= compute_log_total(scores) <= _TOLERANCE
    ranks = re.findall(r'^vllm:num_requests_running\{.*\bengine="(\d+)"', await client.read_metrics(), re.MULTILINE)
    return Server(
        client=client,
        tokenizer=tokenizer,
        context_length=model.get("max_model_len") or model.get("meta", {}).get("n_ctx") or get_context_length(config),
        vocabulary_size=vocabulary_size,
        returns_logits=returns_logits,
        has_raw_logits=returns_logits and is_raw,
        rank_count=len({*ranks}),
    )


def _get_ascii_letters(text: str) -> str:
    """Servers differ in how they write spaces, special tokens and parts of characters."""
    return re.sub(r"<[^<>]*>|[^a-zA-Z]", "", text)
