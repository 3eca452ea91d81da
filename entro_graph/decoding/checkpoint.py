"""Reads a model and its tokenizer from the hub or a directory, with errors that name the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants as hub_constants
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, MODEL_FOR_MASKED_LM_MAPPING_NAMES
from transformers.utils.hub import cached_file
from transformers.utils.peft_utils import find_adapter_config_file

from entro_graph.decoding.tokenization import ChatTokenizer
from entro_graph.errors import ModelLoadError

_WEIGHT_SUFFIXES = (".safetensors", ".bin")
_DEFAULT_CONTEXT_LENGTH = 32768
_MAX_HUB_TIMEOUT_SECONDS = 2**31 // 1000

# Users of a hub proxy set this to years, and httpcore2 2.19 raises OverflowError beyond epoll's range.
hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_SECONDS)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    trust_remote_code: bool = False

    def load_config(self) -> Any:
        """Return the config, or None for a PEFT adapter, which has none of its own."""
        with self._explain_errors():
            if find_adapter_config_file(self.name):
                return None
            config = AutoConfig.from_pretrained(self.name, trust_remote_code=self.trust_remote_code)
        validate_causal_config(config, self.name)
        return config

    def load_chat_tokenizer(self, config: Any) -> ChatTokenizer:
        """Return the tokenizer with the model's EOS tokens, without reading the weights."""
        with self._explain_errors():
            has_generation_config = self._find_file("generation_config.json")
            generation_config = GenerationConfig.from_pretrained(self.name) if has_generation_config else None
        return ChatTokenizer(self.load_tokenizer(), get_eos_token_ids(config, generation_config))

    def load_tokenizer(self) -> Any:
        with self._explain_errors():
            source = self.name
            if find_adapter_config_file(source) and not self._find_file("tokenizer_config.json"):
                from peft import PeftConfig

                source = str(PeftConfig.from_pretrained(source).base_model_name_or_path)
            return AutoTokenizer.from_pretrained(source, trust_remote_code=self.trust_remote_code)

    def load_weights(self, dtype: torch.dtype | str, device: torch.device) -> Any:
        with self._explain_errors():
            model = AutoModelForCausalLM.from_pretrained(
                self.name, dtype=dtype, trust_remote_code=self.trust_remote_code
            )
        return model.to(device).eval()

    def get_fingerprint(self) -> list[tuple[str, int, int]]:
        """Identify the downloaded weights, so that a retrained checkpoint never reuses a cache entry."""
        directory = Path(self._find_file("config.json") or self.name).parent
        paths = [path for path in sorted(directory.iterdir()) if path.suffix in _WEIGHT_SUFFIXES]
        return [(str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]

    def _find_file(self, file_name: str) -> str | None:
        return cached_file(self.name, file_name, _raise_exceptions_for_missing_entries=False)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except (ImportError, OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            if "gated" in str(error).lower():
                remedy = "It is gated: accept its licence on its Hugging Face page, then run `hf auth login`."
            elif "trust_remote_code" in str(error):
                remedy = "It runs its own code: pass trust_remote_code=True (--trust-remote-code) if you trust it."
            else:
                remedy = "Check the hub name or directory, and run `hf auth login` if the model is private or gated."
            raise ModelLoadError(f"Cannot load the model {self.name!r}. {remedy} Cause: {cause}") from error


def get_eos_token_ids(config: Any, generation_config: Any) -> list[int | None]:
    values = [getattr(source, "eos_token_id", None) for source in (config.get_text_config(), generation_config)]
    return [token_id for value in values for token_id in (value if isinstance(value, list) else [value])]


def get_context_length(config: Any) -> int:
    return getattr(config.get_text_config(), "max_position_embeddings", None) or _DEFAULT_CONTEXT_LENGTH


def validate_causal_config(config: Any, name: str) -> None:
    model_type = config.model_type
    has_causal_class = model_type in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or "AutoModelForCausalLM" in getattr(
        config, "auto_map", {}
    )
    is_encoder = model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)
    has_other_head = any(class_name.endswith("Classification") for class_name in config.architectures or ())
    if not has_causal_class or is_encoder or has_other_head or config.is_encoder_decoder:
        raise ModelLoadError(
            f"{name!r} is not a causal language model (its type is {model_type!r}). "
            "Use a decoder-only model, such as HuggingFaceTB/SmolLM3-3B."
        )
