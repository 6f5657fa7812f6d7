"""Reading experiment files and training folders, and expanding them into runs. `seerdb.api` runs those."""
