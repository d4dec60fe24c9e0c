"""darknet's learning-rate policies."""

import math
from itertools import takewhile

import numpy as np

from ir_convert.errors import ModelError, require
from ir_convert.training.settings import Settings


def learning_rate(settings: Settings, update: int) -> float:
    """The rate of an update, the first being number 1."""
    try:
        return _rate(settings, update)
    except OverflowError:
        raise ModelError(f"policy={settings.policy} overflows at update {update}") from None


def _rate(s: Settings, n: int) -> float:
    if n < s.burn_in:
        return s.learning_rate * math.pow(n / s.burn_in, s.power)
    match s.policy:
        case "step":
            factor = math.pow(s.scale, n // s.step)
        case "steps":
            reached = len(list(takewhile(lambda step: step <= n, s.steps)))
            factor = math.prod(s.scales[:reached])
        case "exp":
            factor = math.pow(s.gamma, n)
        case "poly":
            require(n <= s.max_batches, finished(s))
            factor = math.pow(1 - n / s.max_batches, s.power)
        case "random":
            factor = math.pow(np.random.default_rng([s.seed, 0, n]).random(), s.power)
        case "sigmoid":
            factor = 1 / (1 + math.exp(min(s.gamma * (n - s.step), 700)))
        case "sgdr":
            wave = (1 + math.cos(math.pi * _cycle_share(s, n))) / 2
            return s.learning_rate_min + (s.learning_rate - s.learning_rate_min) * wave
        case _:
            factor = 1
    return s.learning_rate * factor


def _cycle_share(s: Settings, n: int) -> float:
    """How far update n lies through its cycle of warm restarts."""
    length = s.sgdr_cycle or s.max_batches
    if s.sgdr_mult == 1:
        return ((n - 1) % length + 1) / length
    while n > length:
        n, length = n - length, length * s.sgdr_mult
    return n / length


def finished(settings: Settings) -> str:
    return (
        f"the model has already had its max_batches={settings.max_batches} updates: raise that, "
        "or start the schedule again with seen=0"
    )
