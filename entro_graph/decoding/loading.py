"""Turns a checkpoint or a caller's model into a `LoadedModel`, on the compute path that suits the device."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from entro_graph.decoding.checkpoint import Checkpoint, get_context_length, get_eos_token_ids, validate_causal_config
from entro_graph.decoding.disk_cache import describe_machine, get_cache_path, read_or_compute_json
from entro_graph.decoding.engine import LocalDecoder
from entro_graph.decoding.paged.cpu_kernels import FLOAT_KERNELS, INT8_KERNELS, Kernel, select_kernel
from entro_graph.decoding.paged.decoder import copy_module_tree, create_paged_backend, has_pageable_config
from entro_graph.decoding.paged.linear import KernelFactory, replace_linear_layers
from entro_graph.decoding.paged.memory_advice import collapse_new_mappings, page_out_tensor
from entro_graph.decoding.paged.quantization import load_quantized_weight
from entro_graph.decoding.protocol import LoadedModel
from entro_graph.decoding.reference import ReferenceBackend
from entro_graph.decoding.tokenization import ChatTokenizer
from entro_graph.decoding.weights_digest import compute_weights_digest
from entro_graph.errors import ModelLoadError

type ParityCheck = Callable[[LoadedModel, LoadedModel], dict[str, Any]]
"""Compares a quantized model with the unquantized one, and returns figures with a boolean `passed`."""

_MIN_AUTO_INT8_PARAMETERS = 500_000_000  # smaller models are fast enough, and quantize badly
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    device: str = "auto"
    dtype: str = "auto"
    quantization: str = "auto"
    backend: str = "auto"
    kv_cache_bytes: int | None = None


def wrap_model(model: Any, tokenizer: Any, options: LoadOptions) -> LoadedModel:
    """Use a caller's model as it is: on its device, in its dtype, sharing its weights."""
    if hasattr(model, "active_peft_config"):
        if model.active_peft_config.is_prompt_learning:
            raise ModelLoadError("Prompt-learning adapters are not supported. Use an adapter such as LoRA.")
        model = model.get_base_model()  # holds the adapter's layers
    name = model.config.name_or_path or type(model).__name__
    validate_causal_config(model.config, name)
    if model.get_output_embeddings() is None:
        raise ModelLoadError(f"{name!r} has no causal language model head. Load it with AutoModelForCausalLM.")
    loaded = _assemble_model(name, copy_module_tree(model), tokenizer, options, model.dtype)
    return replace(loaded, weights_digest=compute_weights_digest(model), is_caller_object=True)


def load_checkpoint(
    checkpoint: Checkpoint, options: LoadOptions, check_parity: ParityCheck | None = None
) -> LoadedModel:
    device = _resolve_device(options.device)
    config, tokenizer = checkpoint.load_config(), checkpoint.load_tokenizer()
    is_plain = config is not None and not hasattr(config, "quantization_config")  # neither an adapter nor quantized
    is_packable = is_plain and has_pageable_config(config)
    if device.type == "cpu" and is_packable and options.backend != "reference":
        loaded = _CpuLoader(checkpoint, tokenizer, options).load_model(check_parity)
        if loaded is not None:
            return replace(loaded, weights_digest=_read_weights_digest(checkpoint))
    if options.quantization == "int8":
        raise ModelLoadError("quantization='int8' needs an x86 CPU and the paged back end. Use 'auto' or 'none'.")
    dtype = _resolve_dtype(options.dtype, device)
    model = checkpoint.load_weights(dtype, device)
    weights_digest = _read_weights_digest(checkpoint) if is_plain else compute_weights_digest(model)
    if device.type == "cuda" and is_packable and options.backend != "reference" and model.is_backend_compatible():
        fuse_projections(model)
    loaded = _assemble_model(checkpoint.name, model, tokenizer, options, model.dtype)
    return replace(loaded, weights_digest=weights_digest)


def _read_weights_digest(checkpoint: Checkpoint) -> str:
    """Hash the downloaded weights in their stored dtype, once: a load from the int8 cache reads few of them."""
    digest: str = read_or_compute_json(
        get_cache_path("digest", checkpoint.get_fingerprint()),
        lambda: compute_weights_digest(checkpoint.load_weights("auto", torch.device("cpu"))),
    )
    return digest


def fuse_projections(model: Any) -> None:
    """Concatenate the projections that share an input, which saves a GPU three kernel launches per layer."""

    def create_kernel(_name: str, weights: list[Tensor]) -> Kernel:
        weight = torch.cat(weights)
        return lambda inputs: F.linear(inputs, weight)

    replace_linear_layers(model, create_kernel, only_fused=True)


def _resolve_device(name: str) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(name)
        torch.empty(1, device=device)
    except (AssertionError, RuntimeError) as error:
        raise ModelLoadError(f"device={name!r} is not available here. Use 'auto' or 'cpu'.") from error
    return device


def _resolve_dtype(name: str, device: torch.device) -> torch.dtype | str:
    if name == "auto" and device.type == "cpu":
        name = (select_kernel(["stock float32", "stock bfloat16"]) or "stock float32").split()[1]
    return "auto" if name == "auto" else getattr(torch, name)


def _assemble_model(name: str, model: Any, tokenizer: Any, options: LoadOptions, dtype: torch.dtype) -> LoadedModel:
    eos_ids = get_eos_token_ids(model.config, getattr(model, "generation_config", None))
    chat_tokenizer, context_length = ChatTokenizer(tokenizer, eos_ids), get_context_length(model.config)
    paged_backend = None
    if options.backend != "reference":
        paged_backend = create_paged_backend(model, context_length, dtype, options.kv_cache_bytes)
    backend = paged_backend or ReferenceBackend(model, context_length)
    return LoadedModel(
        name=name,
        decoder=LocalDecoder(backend, chat_tokenizer),
        tokenizer=chat_tokenizer,
        context_length=backend.context_length,
        device=str(model.device),
        dtype=str(dtype).removeprefix("torch."),
        backend="paged" if paged_backend else "reference",
    )


@dataclass(frozen=True)
class _CpuLoader:
    """Packs the linear layers. With dtype='auto', everything between them runs in float32."""

    checkpoint: Checkpoint
    tokenizer: Any
    options: LoadOptions

    def load_model(self, check_parity: ParityCheck | None) -> LoadedModel | None:
        """Return None if the architecture cannot run with packed layers."""
        dtype, quantization = self.options.dtype, self.options.quantization
        if quantization == "int8":
            return self._load_int8(None)
        if quantization == dtype == "auto" and check_parity and (loaded := self._load_int8(check_parity)):
            return loaded
        # A float32 copy of 16-bit weights doubles the memory, so it competes only with the stock kernels.
        names = [name for name in FLOAT_KERNELS if name.endswith(f" {dtype}")] or [
            "fbgemm float16", "onednn bfloat16", "stock bfloat16", "stock float32"
        ]  # fmt: skip
        kernel_name = select_kernel(names) or "stock float32"

        def create_kernel(_name: str, weights: list[Tensor]) -> Kernel:
            fused_weight = torch.cat(weights)
            for weight in weights:
                page_out_tensor(weight)
            return FLOAT_KERNELS[kernel_name](fused_weight)

        return self._pack_model(self._load_weights(), create_kernel, kernel_name.split()[1])

    def _load_int8(self, check_parity: ParityCheck | None) -> LoadedModel | None:
        model = self._load_weights()
        if check_parity and model.num_parameters() < _MIN_AUTO_INT8_PARAMETERS:
            return None
        if (kernel_name := select_kernel(list(INT8_KERNELS))) is None:
            return None
        fingerprint = self.checkpoint.get_fingerprint()
        directory = get_cache_path("int8", fingerprint)
        pack_weights = cache(partial(self._pack_int8, model, kernel_name, directory))

        def measure_parity() -> dict[str, Any]:
            assert check_parity is not None
            _logger.info("First load of this model: quantizing it and checking int8 parity. This takes a few minutes.")
            quantized = pack_weights()
            exact = quantized and self._pack_model(self._load_weights(), _create_exact_kernel, "float32")
            report = check_parity(quantized, exact) if quantized and exact else {"passed": False}
            _logger.info("int8 parity: %s", report)
            if not report["passed"]:
                shutil.rmtree(directory, ignore_errors=True)
            return report

        parity_path = get_cache_path("parity", fingerprint, describe_machine(), kernel_name)
        if check_parity and not read_or_compute_json(parity_path, measure_parity)["passed"]:
            return None
        return pack_weights()

    def _pack_int8(self, model: Any, kernel_name: str, directory: Path) -> LoadedModel | None:
        def create_kernel(name: str, weights: list[Tensor]) -> Kernel:
            return INT8_KERNELS[kernel_name](*load_quantized_weight(weights, directory / f"{name.strip('.')}.pt"))

        loaded = self._pack_model(model, create_kernel, self.options.dtype.replace("auto", "float16"))
        return loaded and replace(loaded, quantization="int8")

    def _load_weights(self) -> Any:
        return self.checkpoint.load_weights("auto", torch.device("cpu"))  # memory-mapped, not yet read

    def _pack_model(self, model: Any, create_kernel: KernelFactory, dtype_name: str) -> LoadedModel | None:
        with collapse_new_mappings():
            replace_linear_layers(model, create_kernel, worker_count=min(torch.get_num_threads(), 4))
        _cast_activations(model, getattr(torch, self.options.dtype.replace("auto", "float32")))
        loaded = _assemble_model(self.checkpoint.name, model, self.tokenizer, self.options, getattr(torch, dtype_name))
        return loaded if loaded.backend == "paged" else None


def _create_exact_kernel(_name: str, weights: list[Tensor]) -> Kernel:
    """Compute in float32 from the stored weights, with no second copy of them."""
    return lambda inputs: torch.cat(
        [F.linear(inputs, rows.float()) for weight in weights for rows in weight.split(1024)], -1
    )


def _cast_activations(model: nn.Module, dtype: torch.dtype) -> None:
    """Cast all parameters but plain embedding tables, of which a token reads only one row."""
    for module in model.modules():
        if type(module) is nn.Embedding:
            module.register_forward_hook(lambda _module, _inputs, output: output.to(dtype))
        else:
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.to(dtype)
