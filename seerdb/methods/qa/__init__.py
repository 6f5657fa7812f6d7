"""Question answering, with its controls and its judge."""
