"""`EscalationMiddleware`."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, override

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import StructuredOutputValidationError
from langchain.chat_models import init_chat_model
from langchain_core.language_models import BaseChatModel
from langgraph.constants import TAG_NOSTREAM

from entro_graph.errors import SettingsError


class EscalationMiddleware(AgentMiddleware[Any, Any]):
    """Repeats a model call on `stronger_model` if `ChatEntro` is less confident than `min_confidence`.

    A reply whose status is not `answered` is repeated too. One with no confidence, from another model, is kept.
    """

    def __init__(self, stronger_model: BaseChatModel | str, *, min_confidence: float = 0.6) -> None:
        super().__init__()
        if not 0 <= min_confidence <= 1:
            raise SettingsError(f"min_confidence={min_confidence} is outside 0 to 1.")
        self.stronger_model = init_chat_model(stronger_model) if isinstance(stronger_model, str) else stronger_model
        self.min_confidence = min_confidence

    @override
    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        with suppress(StructuredOutputValidationError):
            if self._is_confident(response := handler(_disable_streaming(request))):
                return response
        return handler(request.override(model=self.stronger_model))

    @override
    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        with suppress(StructuredOutputValidationError):
            if self._is_confident(response := await handler(_disable_streaming(request))):
                return response
        return await handler(request.override(model=self.stronger_model))

    def _is_confident(self, response: ModelResponse[Any]) -> bool:
        metadata = response.result[0].response_metadata
        if "confidence" not in metadata:
            return True
        return metadata.get("status") == "answered" and bool(metadata["confidence"] >= self.min_confidence)


def _disable_streaming(request: ModelRequest[Any]) -> ModelRequest[Any]:
    """A reply that may be discarded must not reach the stream. One that is kept arrives as the node's output."""
    tags = [*(request.model.tags or ()), TAG_NOSTREAM]
    return request.override(model=request.model.model_copy(update={"tags": tags}))
