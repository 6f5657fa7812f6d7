"""Importers, one module per format, and the parts that several of them share."""
