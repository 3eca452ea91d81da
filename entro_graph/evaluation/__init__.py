"""Compares strategies on labelled questions."""
