"""`probe_scores.jsonl`, the cache that RECAP's authors' code writes and reads."""
