"""Decoded images, kept in memory as far as there is room."""

import threading
from pathlib import Path

from ir_convert.vision.images import Pixels, read_image

_OVERHEAD = 400
"""The bytes that Python spends on each cached image."""


class Images:
    """Decodes images, and keeps the first that fit in memory.

    Each epoch reads all of them in a new order, so no later choice would be a better one.
    """

    def __init__(self, channels: int, detail: int = 1, cache_bytes: int = 0) -> None:
        self._channels, self._detail, self._room = channels, detail, cache_bytes
        self._kept: dict[Path, Pixels] = {}
        self._lock = threading.Lock()

    @property
    def has_room(self) -> bool:
        """While this holds, every image that was read has been kept."""
        return self._room > 0

    def __getitem__(self, path: Path) -> Pixels:
        if (pixels := self._kept.get(path)) is None:
            pixels = read_image(path, self._channels, at_least=self._detail)
            with self._lock:
                if self.has_room:
                    self._room -= pixels.nbytes + _OVERHEAD
                    self._kept[path] = pixels
        return pixels

    def check(self, path: Path) -> None:
        """Decode the whole file, since a cut one has a sound header, and as small as may be."""
        if self.has_room:
            self[path]
        else:
            read_image(path, self._channels, at_least=1)
