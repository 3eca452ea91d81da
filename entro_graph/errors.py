"""The exceptions that entro-graph raises."""


class EntroGraphError(Exception):
    """Base class of every exception of this package."""


class InputError(EntroGraphError, ValueError):
    """A question, message, document or file is invalid."""


class SettingsError(InputError):
    """A setting is unknown, out of range or above the operator's limit."""


class ModelLoadError(EntroGraphError, ValueError):
    """The model cannot be loaded with the given name and options."""


class DecoderError(EntroGraphError, RuntimeError):
    """The decoder cannot complete a request."""


class OverloadedError(DecoderError):
    """The decoder's queue is full; the call can be retried later."""


class StateError(EntroGraphError, ValueError):
    """A checkpoint or saved result is incomplete, edited incorrectly or from a newer release."""
