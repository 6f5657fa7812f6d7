"""How question-answering runs are shown."""
