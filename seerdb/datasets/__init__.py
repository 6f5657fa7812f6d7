"""Importers, one module per format, and split protocols."""
