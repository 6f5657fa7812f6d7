"""Why two scores on one benchmark differ."""
