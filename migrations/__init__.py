"""Numbered, forward-only table definitions. A released file is never edited."""
