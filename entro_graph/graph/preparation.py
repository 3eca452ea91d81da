"""Resolves a call's input and settings into a `Run`."""

import secrets
from dataclasses import dataclass
from datetime import date
from typing import Any, cast

from langchain_core.messages import HumanMessage

from entro_graph.decoding.protocol import LoadedModel
from entro_graph.errors import InputError, SettingsError
from entro_graph.graph.inputs import PromptTooLongError, parse_documents, resolve_turns
from entro_graph.graph.json_constraint import create_json_constraint
from entro_graph.graph.requests import count_value_tokens
from entro_graph.graph.state import ReasoningState, Run
from entro_graph.reasoning.answers import AnswerExtractor, create_answer_format
from entro_graph.reasoning.answers.detection import detect_answer_type
from entro_graph.reasoning.answers.json_values import JsonFormat
from entro_graph.reasoning.planning import plan_first_iteration
from entro_graph.reasoning.prompts import create_prompt
from entro_graph.reasoning.segmentation import MIN_STEP_TOKENS
from entro_graph.reasoning.strategies import get_strategy
from entro_graph.reasoning.text import THINKING_END, THINKING_START
from entro_graph.reasoning.tree import Step
from entro_graph.schema import SCHEMA_VERSION
from entro_graph.settings import DEFAULT_MARKER, TEMPLATE_DEFAULTS, ReasoningLimits, ReasoningSettings

_TOKENS_PER_CHAIN = 512
_TOKENS_PER_LONG_CHAIN = 4096
_TOKENS_PER_JSON_CHAIN = 1024  # else one chain that loops inside a value could take the budget of all
_THINKING_DEPTH = 512


@dataclass(frozen=True)
class RunPreparer:
    model: LoadedModel
    settings: ReasoningSettings
    limits: ReasoningLimits
    answer_extractor: AnswerExtractor | None

    def resolve_settings(self, overrides: dict[str, Any], choices: Any = None) -> ReasoningSettings:
        """Apply a call's overrides, and raise if this graph cannot run the result."""
        settings = self.settings.override(**overrides | ({} if choices is None else {"choices": choices}))
        self.limits.apply(settings)  # raises if a setting exceeds its limit
        if settings.calibration:
            settings.calibration.validate_vote(self.describe_vote(settings))
        if get_strategy(settings).requires_raw_logits and not self.model.has_raw_logits:
            raise SettingsError(
                f"strategy={settings.strategy!r} needs raw logits, and the server returns log-probabilities. "
                "Start vLLM with --logprobs-mode raw_logits, or use strategy='self_consistency'."
            )
        return settings

    def describe_vote(self, settings: ReasoningSettings) -> dict[str, Any]:
        """Return the model and the settings that a calibration depends on."""
        model = {"model": self.model.name, "weights_digest": self.model.weights_digest}
        vote = self.limits.apply(settings).describe_vote()
        return model | vote | {"strategy_revision": get_strategy(settings).revision}

    def _validate_prompt_length(self, prompt_tokens: int, reply_tokens: int) -> None:
        if prompt_tokens + reply_tokens > self.model.context_length:
            raise PromptTooLongError(
                f"The prompt has {prompt_tokens} tokens and a reply needs {reply_tokens} more, but the context window "
                f"holds {self.model.context_length}. Shorten the question or documents, remove earlier messages, "
                "or raise kv_cache_bytes if the model supports more."
            )

    def validate_messages(self, messages: list[Any], overrides: dict[str, Any]) -> None:
        """Raise if `messages` cannot fit even with no history: once stored, they would fail every later call."""
        try:
            turns = messages if isinstance(messages[-1], HumanMessage) else [*messages, HumanMessage("?")]
            self.prepare_run(cast("ReasoningState", {"messages": turns}), overrides)
        except PromptTooLongError:
            raise
        except InputError:
            pass  # the thread's history may complete them

    def prepare_run(self, state: ReasoningState, overrides: dict[str, Any]) -> tuple[Run, list[Step]]:
        question, turns = resolve_turns(state.get("question"), state.get("messages", []))
        documents = parse_documents(state.get("documents"))
        settings = self._fill_automatic_values(self.resolve_settings(overrides, state.get("choices")), question)
        answer_format = create_answer_format(settings, question, documents is not None, self.answer_extractor)
        tokenizer = self.model.tokenizer
        requests_thinking = bool(settings.chat_template_kwargs["enable_thinking"])
        prompt = create_prompt(
            turns,
            documents,
            answer_format,
            settings.system_prompt,
            reasoning_instruction=get_strategy(settings).get_instruction(settings),
            answer_instruction=settings.answer_instruction,
            is_thinking=requests_thinking,
        )
        prompt_ids = tokenizer.encode_prompt(
            prompt, settings.chat_template_kwargs, settings.prompt_date or date.today()
        )

        prompt_end = tokenizer.decode(prompt_ids[-8:]).rstrip()
        opening = THINKING_START if prompt_end.endswith(THINKING_START) else ""
        is_thinking = bool(opening or requests_thinking) and not prompt_end.endswith(THINKING_END)
        settings = self._fill_budgets(settings, is_thinking)
        value_tokens = count_value_tokens(answer_format, tokenizer) if answer_format else 0
        self._validate_prompt_length(len(prompt_ids), value_tokens + MIN_STEP_TOKENS)
        chain_tokens = self.model.context_length - len(prompt_ids)
        chain_tokens = min(chain_tokens, max(settings.max_chain_tokens or chain_tokens, value_tokens + MIN_STEP_TOKENS))
        if isinstance(answer_format, JsonFormat):
            create_json_constraint(answer_format.schema, tokenizer)  # fails before any decoding
            share = min(chain_tokens, (settings.max_total_tokens or 0) // settings.max_chains)
            value_tokens = max(value_tokens, share // 3)
        budget, first_steps = plan_first_iteration(settings, chain_tokens, value_tokens)
        run = Run(
            schema_version=SCHEMA_VERSION,
            question=question,
            model=self.model.name,
            settings=settings.model_dump(mode="json"),
            prompt_token_ids=prompt_ids,
            opening=opening,
            has_documents=documents is not None,
            budget=budget,
        )
        return run, first_steps

    def _fill_automatic_values(self, settings: ReasoningSettings, question: str) -> ReasoningSettings:
        answer_type = settings.implied_answer_type
        if answer_type == "auto":
            answer_type = "text" if self.answer_extractor else detect_answer_type(question)
            if answer_type == "open" and settings.answer_marker != DEFAULT_MARKER:
                answer_type = "text"  # an open reply would ignore the caller's marker
        return settings.override(
            answer_type=answer_type,
            seed=secrets.randbits(31) if settings.seed is None else settings.seed,
            prompt_date=settings.prompt_date or date.today(),
            chat_template_kwargs=TEMPLATE_DEFAULTS | settings.chat_template_kwargs,
        )

    def _fill_budgets(self, settings: ReasoningSettings, is_thinking: bool) -> ReasoningSettings:
        is_long = is_thinking or settings.answer_type in ("open", "json")
        per_chain = max(_TOKENS_PER_LONG_CHAIN if is_long else _TOKENS_PER_CHAIN, settings.max_chain_tokens or 0)
        defaults = {"max_total_tokens": per_chain * self.limits.apply(settings).max_chains}
        if settings.answer_type == "json" and not is_thinking:
            defaults["max_chain_tokens"] = _TOKENS_PER_JSON_CHAIN
        return self.limits.apply(settings, defaults | ({"max_depth": _THINKING_DEPTH} if is_thinking else {}))
