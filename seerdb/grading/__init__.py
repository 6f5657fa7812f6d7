"""Reading the answer from a reply. Nothing here sees the right answer or calls a model."""
