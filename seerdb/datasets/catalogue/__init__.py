"""Benchmarks that import by name. Each is one YAML file in this folder, and a user's own has the same shape."""
