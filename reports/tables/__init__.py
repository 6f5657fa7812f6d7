"""The tables that hold for runs of any method, and how one is asked for."""
