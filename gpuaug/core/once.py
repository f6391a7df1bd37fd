"""A warning that is logged once, however many threads find its cause."""

import logging

log = logging.getLogger("gpuaug")


class Once:
    def __init__(self) -> None:
        self._unsaid = [True]  # Popping is atomic, and unlike a lock, a list pickles.

    @property
    def said(self) -> bool:
        return not self._unsaid

    def warn(self, message: str) -> None:
        try:
            self._unsaid.pop()
        except IndexError:
            return
        log.warning("%s", message)
