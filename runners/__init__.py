"""Models that answer requests. They know nothing of methods or the database."""
