"""The settings of a run: those of the cfg's [net], with arguments laid over them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from ir_convert.errors import ModelError, located, require, suggestion
from ir_convert.frontends.darknet.cfg import Section
from ir_convert.frontends.darknet.dialect import ALEXEYAB, DIALECTS, PJREDDIE, Dialect
from ir_convert.graph import Graph

POLICIES = ("constant", "step", "steps", "exp", "poly", "random", "sigmoid", "sgdr")

_AT_LEAST_ONE = ("batch", "subdivisions", "step", "sgdr_mult")
_SHARES = ("momentum", "B1", "B2", "ema_alpha", "rolling_rate")
_SIGNED = ("gamma", "steps")
_NOT_IN_CFG = ("policy", "rolling_rate", "seed")


@dataclass(frozen=True)
class Settings:
    """Each has the name and the default that it has in a cfg. docs/training.md explains them."""

    batch: int = 1
    subdivisions: int = 1
    max_batches: int = 0
    learning_rate: float = 0.001
    momentum: float = 0.9
    decay: float = 0.0001
    policy: str = "constant"
    burn_in: int = 0
    power: float = 4.0
    step: int = 1
    scale: float = 1.0
    steps: tuple[int, ...] = ()
    scales: tuple[float, ...] = ()
    gamma: float = 1.0
    learning_rate_min: float = 1e-5
    sgdr_cycle: int = 0
    sgdr_mult: int = 2
    adam: bool = False
    B1: float = 0.9
    B2: float = 0.999
    eps: float = 1e-6
    ema_alpha: float = 0.0
    rolling_rate: float | None = None
    seed: int = 0

    @property
    def mini_batch(self) -> int:
        """The images in one step. darknet rounds down."""
        return self.batch // self.subdivisions

    def __post_init__(self) -> None:
        for field in fields(self):
            value = _checked(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)
        require(
            self.mini_batch, f"batch={self.batch} is less than subdivisions={self.subdivisions}"
        )
        require(max(self.B1, self.B2) < 1, "B1 and B2 must be less than 1")
        if self.policy == "steps":
            enough = 0 < len(self.steps) <= len(self.scales)
            require(enough, "policy=steps needs steps=, and an entry in scales= for each")
        if self.policy == "poly" or (self.policy == "sgdr" and not self.sgdr_cycle):
            require(self.max_batches, f"policy={self.policy} needs max_batches=")


def _checked(name: str, value: Any, kind: object) -> object:
    """The value as the plain Python type of its setting."""
    if kind is str:
        hint = suggestion(str(value), POLICIES)
        require(value in POLICIES, f"{name}={value!r} is not among {', '.join(POLICIES)}{hint}")
        return value
    if kind is bool:
        require(value in (True, False), f"{name} must be True or False, not {value!r}")
        return bool(value)
    if kind in (tuple[int, ...], tuple[float, ...]):
        require(hasattr(value, "__iter__"), f"{name} must be a list of numbers, not {value!r}")
        return tuple(_checked(name, x, int if kind == tuple[int, ...] else float) for x in value)
    if value is None and kind == float | None:
        return None
    if not isinstance(value, Integral if kind is int else Real) or not math.isfinite(value):
        raise ModelError(f"{name} must be a {'whole ' * (kind is int)}number, not {value!r}")
    number, least = int(value) if kind is int else float(value), int(name in _AT_LEAST_ONE)  # type: ignore[call-overload]
    require(name in _SIGNED or number >= least, f"{name}={value} must be at least {least}")
    require(name not in _SHARES or number <= 1, f"{name}={value} must be at most 1")
    return number


def dialect_of(model: Graph) -> Dialect:
    """The fork whose training rules apply. A graph from elsewhere follows AlexeyAB's."""
    return DIALECTS.get(model.metadata.get("darknet", {}).get("dialect"), ALEXEYAB)


def net_section(model: Graph) -> Section:
    return Section("net", dict(model.metadata.get("darknet", {}).get("net", {})))


def settings_for(model: Graph, given: Mapping[str, Any]) -> Settings:
    kinds = {field.name: field.type for field in fields(Settings)}
    for name in given.keys() - kinds.keys():
        raise ModelError(f"there is no training setting {name!r}{suggestion(name, kinds)}")
    found: dict[str, Any] = {} if "darknet" in model.metadata else {"batch": 32}
    if dialect_of(model) is PJREDDIE:
        found["eps"] = 1e-7
    net = net_section(model)
    with located("[net]"):
        policy = given.get("policy") or net.word("policy", "constant", POLICIES)
        for name in (net.values.keys() & kinds.keys()) - {*given, *_NOT_IN_CFG}:
            if name not in ("steps", "scales") or policy == "steps":
                found[name] = _read(net, name, kinds[name])
    return Settings(**{**found, "policy": policy, **given})


def _read(net: Section, key: str, kind: object) -> object:
    if kind is bool:
        return net.flag(key)
    if kind is int:
        return net.integer(key, 0)
    if kind is float:
        return net.real(key, 0)
    return net.integers(key, comments=True) if key == "steps" else net.reals(key)
