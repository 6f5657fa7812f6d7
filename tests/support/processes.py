from contextlib import suppress

import psutil


def is_alive(pid):
    """A container may have no process that reaps orphans."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
