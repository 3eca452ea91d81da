"""Answers a whole file of questions."""
