"""Fetching and reading files as people and publishers really save them."""
