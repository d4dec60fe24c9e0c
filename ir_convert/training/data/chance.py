"""Random choices made from `Random.random`, whose numbers no version of Python may change."""

from random import Random


def coin(random: Random) -> bool:
    return random.random() < 0.5


def below(count: int, random: Random) -> int:
    return int(random.random() * count)


def factor(limit: float, random: Random) -> float:
    """A number from 1 to `limit`, or as often its inverse."""
    scale = random.uniform(1, limit)
    return scale if coin(random) else 1 / scale
