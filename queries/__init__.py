"""Views and macros, installed into every database in file-name order."""
