"""The tasks of an installed lmms-eval, as datasets that their own functions grade."""
