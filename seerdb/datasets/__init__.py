"""From files to datasets, and from datasets to splits."""
