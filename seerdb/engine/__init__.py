"""The loop that plans, executes and commits a run."""
