"""What this process may use of the machine."""

import os


def usable_cores() -> int:
    """A cluster's scheduler or `taskset` may grant fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
