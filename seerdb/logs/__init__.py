"""Other tools' logs as runs."""
