"""Turns token ids into steps. Needs only torch and transformers, and runs on Python 3.12."""
