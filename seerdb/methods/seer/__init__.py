"""SEER: self-grounded evidence for questions about relations."""
