"""Decodes on an inference server with an OpenAI-compatible completions endpoint."""
