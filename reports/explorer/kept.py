"""Results that stay in memory for as long as they are true."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_MOST = 64


class Kept:
    def __init__(self) -> None:
        self._values: OrderedDict[Hashable, tuple[object, Any]] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, version: Callable[[], object], make: Callable[[], T]) -> T:
        """Made again once `version` gives another value. That is read first, so a value is never older than it says."""
        with self._lock:
            now = version()
            if key not in self._values or self._values[key][0] != now:
                self._values[key] = (now, make())
            self._values.move_to_end(key)
            while len(self._values) > _MOST:
                self._values.popitem(last=False)
            return self._values[key][1]
