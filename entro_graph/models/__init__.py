"""Loads models, combining the decoders with the checks that need the method."""
