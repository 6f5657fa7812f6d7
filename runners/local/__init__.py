"""Transformers checkpoints that run in this process."""
