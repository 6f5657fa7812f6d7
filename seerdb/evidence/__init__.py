"""View recipes and the pixels that they stand for."""
