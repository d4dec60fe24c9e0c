"""Let plans for different input sizes, and different sessions, share their packed weights."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from xxhash import xxh3_128_digest

from ir_convert.graph import Array


@dataclass
class Packed[T]:
    """Stays shared for as long as someone holds this."""

    value: T


_ALIVE: WeakValueDictionary[Hashable, Packed[Any]] = WeakValueDictionary()


def shared[T](packer: Callable[..., T], weight: Array, *settings: int) -> Packed[T]:
    """`packer(weight, *settings)`. Folding makes new arrays for each plan, so contents decide."""
    key = packer, xxh3_128_digest(np.ascontiguousarray(weight).data), weight.shape, settings
    return _ALIVE.get(key) or _ALIVE.setdefault(key, Packed(packer(weight, *settings)))
