"""Benchmarks; docs/performance.md and docs/results.md give the commands and figures."""
