"""Reads the files that users bring, and keeps the files of resumable runs."""
