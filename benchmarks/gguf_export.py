"""Writes a Llama-style checkpoint with a byte-level BPE tokenizer as a GGUF file for llama.cpp."""

from pathlib import Path

import gguf
import torch
from transformers import AutoModelForCausalLM
from transformers.utils.hub import cached_file


def export_gguf(model_name: str, path: Path, type_name: str = "Q8_0") -> None:
    model = AutoModelForCausalLM.from_pretrained(model_name, dtype="auto")
    config = model.config
    writer = gguf.GGUFWriter(path, config.model_type)
    directory = Path(cached_file(model_name, "tokenizer.json")).parent
    tokens, _, token_types = zip(*gguf.BpeVocab(directory).all_tokens(), strict=True)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("default")  # prompts arrive as token ids, so llama.cpp only decodes
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer)
    metadata = {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "head_count": config.num_attention_heads,
        "head_count_kv": config.num_key_value_heads,
        "rope_freq_base": float(config.rope_parameters["rope_theta"]),
        "layer_norm_rms_eps": config.rms_norm_eps,
    }
    for key, value in metadata.items():
        getattr(writer, f"add_{key}")(value)
    head_size = config.hidden_size // config.num_attention_heads
    rotary_order = torch.arange(head_size).view(2, -1).T.flatten()  # llama.cpp rotates adjacent pairs
    name_map = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().float()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = weight.unflatten(0, (-1, head_size))[:, rotary_order].flatten(0, 1)
        kind = gguf.GGMLQuantizationType[type_name if weight.ndim == 2 else "F32"]
        writer.add_tensor(name_map.get_name(name, (".weight",)), gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
