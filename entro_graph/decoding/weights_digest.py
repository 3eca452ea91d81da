"""Distinguishes models that have one name, such as a base model and its fine-tuned copy."""

import hashlib

from torch import Tensor, nn

_SAMPLE_COUNT = 251


def compute_weights_digest(model: nn.Module) -> str:
    """Hash the PEFT layers' state and a sample of each parameter: training changes nearly all of its values."""
    adapters = [
        (layer.active_adapter, layer.disable_adapters) for layer in model.modules() if hasattr(layer, "merged_adapters")
    ]
    # A quantized tensor subclass may not support slicing, and an offloaded parameter has no values here.
    tensors = (parameter.data for parameter in model.parameters())
    samples = [
        tensor.flatten()[:: tensor.numel() // _SAMPLE_COUNT + 1].tolist()
        for tensor in tensors
        if type(tensor) is Tensor and not tensor.is_meta
    ]
    return hashlib.blake2b(repr([adapters, samples]).encode(), digest_size=8).hexdigest()
