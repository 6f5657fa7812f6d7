"""Holding one model in memory at a time."""

import logging
from collections.abc import Callable

from seerdb.core.models import Model, Runner

log = logging.getLogger("seerdb")


class ModelSlot:
    """Opens a model when it is first needed, and keeps it until another is."""

    def __init__(self, opener: Callable[[Model], Runner] = lambda model: model.open()) -> None:
        self._opener = opener
        self._held: tuple[object, Runner] | None = None

    def runner(self, model: Model) -> Runner:
        wanted = (model.info.key, model.settings)
        if self._held is None or self._held[0] != wanted:
            self.release()
            log.info(f"Loading {model.info.name} ({model.info.device})")
            self._held = (wanted, self._opener(model))
        return self._held[1]

    def release(self) -> None:
        if self._held:
            runner, self._held = self._held[1], None
            runner.close()
