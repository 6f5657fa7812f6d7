"""The local web explorer."""
