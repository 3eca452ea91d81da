"""`load_model`: every accepted form of a model becomes a `LoadedModel`."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal, get_args

from entro_graph.decoding.protocol import LoadedModel
from entro_graph.errors import ModelLoadError
from entro_graph.settings import DEFAULT_MODEL

_DEFAULT_RETRIES = 6  # about 20 seconds in all

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Quantization = Literal["auto", "none", "int8"]
Backend = Literal["auto", "reference"]
type ModelSource = str | os.PathLike[str] | LoadedModel | tuple[Any, Any] | Any


def load_model(
    model: ModelSource = DEFAULT_MODEL,
    *,
    device: str = "auto",
    dtype: Dtype = "auto",
    quantization: Quantization = "auto",
    backend: Backend = "auto",
    kv_cache_bytes: int | None = None,
    trust_remote_code: bool = False,
    base_url: str | None = None,
    api_key: str | None = None,
    max_retries: int | None = None,
    request_timeout: float = 120.0,
) -> LoadedModel:
    """Load a model once, to share it between graphs and threads.

    Args:
        model: A hub name, a directory, a `(model, tokenizer)` pair, a `ChatHuggingFace` or a
            `HuggingFacePipeline`. An object that is already loaded keeps its device and dtype, and is not changed.
        device: `auto` picks CUDA or MPS if there is one, and otherwise the CPU.
        dtype: `auto` picks the fastest for the device.
        quantization: `auto` picks int8 on a CPU if `dtype` is `auto` and the model passes the parity check.
        backend: `auto` picks the paged back end if it computes the architecture exactly.
        kv_cache_bytes: Upper bound on the KV cache: 4 GiB by default, or half of a CUDA device's free memory.
        trust_remote_code: Whether code from the model's repository may run.
        base_url: Decodes on this inference server; `model` then names the tokenizer.
        api_key: The server's key; by default the environment variable `ENTRO_GRAPH_API_KEY`.
        max_retries: Retries of a request to the server, with exponential backoff; 6 by default.
        request_timeout: Seconds that one such request may take.
    """
    for name, value, options in (
        ("dtype", dtype, Dtype),
        ("quantization", quantization, Quantization),
        ("backend", backend, Backend),
    ):
        if value not in get_args(options):
            raise ModelLoadError(f"{name}={value!r} is not supported. Use one of {', '.join(get_args(options))}.")
    is_name = isinstance(model, (str, os.PathLike))
    if not is_name and (device != "auto" or dtype != "auto" or quantization == "int8"):
        raise ModelLoadError("device, dtype and quantization apply to a model name. A loaded model is used as it is.")
    if base_url is not None:
        if not is_name or {device, dtype, quantization, backend} != {"auto"} or kv_cache_bytes:
            raise ModelLoadError("base_url needs a model name, and leaves device, dtype and memory to the server.")

        from entro_graph.decoding.checkpoint import Checkpoint
        from entro_graph.decoding.server.client import ServerOptions
        from entro_graph.decoding.server.loading import connect_to_server

        server_options = ServerOptions(
            base_url=base_url,
            api_key=api_key or os.environ.get("ENTRO_GRAPH_API_KEY"),
            max_retries=_DEFAULT_RETRIES if max_retries is None else max_retries,
            request_timeout=request_timeout,
        )
        return connect_to_server(Checkpoint(os.path.expanduser(str(model)), trust_remote_code), server_options)
    if isinstance(model, LoadedModel):
        return model

    from entro_graph.decoding.checkpoint import Checkpoint
    from entro_graph.decoding.loading import LoadOptions, load_checkpoint, wrap_model
    from entro_graph.models.parity import check_parity

    load_options = LoadOptions(
        device=str(device), dtype=dtype, quantization=quantization, backend=backend, kv_cache_bytes=kv_cache_bytes
    )
    if isinstance(model, (str, os.PathLike)):
        checkpoint = Checkpoint(os.path.expanduser(model), trust_remote_code)
        return _run_in_thread(lambda: load_checkpoint(checkpoint, load_options, check_parity))
    return _run_in_thread(lambda: wrap_model(*_unwrap_model(model), load_options))


def _unwrap_model(model: Any) -> tuple[Any, Any]:
    if isinstance(model, (tuple, list)) and len(model) == 2 and hasattr(model[0], "config"):
        return model[0], model[1]
    pipeline = getattr(getattr(model, "llm", model), "pipeline", None)
    if pipeline is None:
        raise ModelLoadError(
            f"Cannot read logits from a {type(model).__name__}. Pass a hub name, a directory, a (model, tokenizer) "
            "pair, a HuggingFacePipeline, or a ChatHuggingFace that wraps one."
        )
    return pipeline.model, getattr(model, "tokenizer", None) or pipeline.tokenizer


def _run_in_thread(load: Callable[[], LoadedModel]) -> LoadedModel:
    """Keep torch off the calling thread.

    OpenMP keeps a pool per live thread, and with two pools it sleeps between operators instead of
    spinning, which adds about 35 µs to each operator of the decoder's thread.
    """
    future: Future[LoadedModel] = Future()

    def run_load() -> None:
        try:
            future.set_result(load())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_load, name="entro-graph-loader", daemon=True).start()
    return future.result()
