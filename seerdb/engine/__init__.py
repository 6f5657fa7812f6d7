"""The loop: plan, execute, commit."""
