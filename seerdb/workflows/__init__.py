"""Work on a stored study that needs no model: splitting, audits, loading scores and relocating."""
