"""Evaluate how vision-language models reason about space, with every step in one DuckDB file."""

__version__ = "0.1.0"
