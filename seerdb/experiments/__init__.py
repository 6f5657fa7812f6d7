"""Experiment files, and running their grids."""
