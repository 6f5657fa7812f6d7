"""Writing tables as text, in every format."""
