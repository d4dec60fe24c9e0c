"""Compare a written model, run in its own runtime, with the engine."""

import tempfile
import warnings
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ir_convert.backend import Arrays, Backend, Runner, RuntimeMissing
from ir_convert.comparing.dependence import dependence
from ir_convert.comparing.measure import TOLERANCE, by_our_names, is_telling
from ir_convert.comparing.probes import LARGE, RANGES, guarded, on_seeded_inputs, seeded_inputs
from ir_convert.comparing.rounding import Verdict, judge
from ir_convert.errors import ModelError, ModelWarning
from ir_convert.graph import Array, Graph
from ir_convert.passes.cut import cut
from ir_convert.session import Session
from ir_convert.shapes import describe

FLOAT16_TOLERANCE = 2e-2

_CHEAP_VALUES = 5_000_000  # a model with more weights and activations gets one input, if that tells
_STEPS_BACK = 6  # how far before a flat output to look for a tensor that is not


@dataclass(frozen=True)
class Comparison:
    """What was compared with what. `difference` is None if that settles nothing."""

    difference: float | None
    report: str


def compare_export(
    model: Graph, backend: Backend, path: Path, options: Mapping[str, Any] | None = None
) -> Comparison:
    """Raise `ModelError` unless the file at `path`, written with `options`, gives our outputs."""
    try:
        run, runtime, caveats = open_export(backend, path)
    except RuntimeMissing as missing:
        return Comparison(None, f"not verified: {missing}")
    options = options or {}
    tolerance = FLOAT16_TOLERANCE if options.get("float16") else TOLERANCE
    subject = f"{path.name} in {runtime} against irconv's engine"
    trial = _Trial(model, subject, tolerance).conducted(run)
    del run  # frees the runtime's copy of the weights before any second export
    if not trial.count:
        return Comparison(None, f"not verified: no seeded input suits this model: {trial.refusal}")
    gap, notes, blind = trial.worst[0], trial.notes(), trial.blind_outputs()
    if blind:
        notes.append(f"{_listed(blind)} came out too flat, empty or unstable to show much")
        behind = _compare_behind(trial, backend, path.name, options)
        if behind is None:
            is_all = len(blind) == len(model.outputs)
            report = "; ".join([f"{subject}, {trial}", *notes, *caveats])
            return Comparison(
                None if is_all else gap,
                f"{'not verified: ran' if is_all else 'partly verified'} {report}",
            )
        earlier = _listed(behind.model.outputs)
        gap = max(gap, behind.worst[0])
        notes[-1] += f", so a second export was cut at {earlier}: {behind.finding()}"
    return Comparison(gap, "; ".join([f"verified {subject}, {trial}", *notes, *caveats]))


def open_export(backend: Backend, path: Path) -> tuple[Runner, str, list[str]]:
    """The best way there is to run a written file, its name, and what it leaves unchecked."""
    try:
        if backend.open is None:
            raise RuntimeMissing("this format has no runtime to check it in")
        run = guarded(backend.runtime, backend.open)(path)
        return guarded(backend.runtime, run), backend.runtime, []
    except RuntimeMissing as missing:
        if backend.reread is None:
            raise
        caveat = f"not run in {backend.runtime or 'another runtime'}: {missing}"
        reader = "irconv's own reader"
        return guarded(reader, guarded(reader, backend.reread)(path)), reader, [caveat]


@dataclass
class _Trial:
    """The comparison of one model's outputs over a few seeded inputs."""

    model: Graph
    subject: str
    tolerance: float
    count: int = 0
    refusal: str = ""
    overflowed: bool = False
    worst: tuple[float, str] = (-1.0, "")
    """The largest difference, and its output."""
    excused: dict[str, None] = field(default_factory=dict)
    """The outputs that passed only because rounding explains them, as an ordered set."""
    evidence: dict[str, list[Array]] = field(default_factory=lambda: defaultdict(list))

    def conducted(self, run: Runner) -> _Trial:
        is_cheap = sum(prod(shape) for shape in self.model.shapes.values()) <= _CHEAP_VALUES
        engine = Session(self.model, backend="plain")
        # Half precision overflows on large inputs and underflows on small ones.
        for seed, span in enumerate(RANGES if self.tolerance <= TOLERANCE else RANGES[:1] * 3):
            try:
                inputs, expected = on_seeded_inputs(
                    self.model, engine.run, seed, span, declared=is_cheap and seed > 0
                )
            except ModelError as fault:  # such as an index out of range
                self.refusal = self.refusal or str(fault)
                continue
            try:
                found = run(inputs)
            except ModelError:  # the target may have fixed the batch
                inputs = seeded_inputs(self.model, seed, span, declared=True)
                expected, found = engine.run(inputs), run(inputs)
            if span == LARGE and _is_finite(expected) and not _is_finite(found):
                self.overflowed = True  # as darknet's tanh does, on values that it never meets
                continue
            self._record(inputs, expected, by_our_names(expected, found))
            # No noise fills a table of detections, but another range may wake a silent net.
            if not is_cheap and dependence(self.model).chosen.issuperset(self.blind_outputs()):
                break
        return self

    def blind_outputs(self) -> list[str]:
        """The computed outputs on which a wrong export might have agreed too."""
        varying = dependence(self.model).varying
        return [
            name
            for name in self.model.outputs
            if name in varying
            and not is_telling(np.concatenate(self.evidence[name]), self.tolerance)
        ]

    def finding(self) -> str:
        return f"largest difference {self.worst[0]:.1e} of the largest value, in {self.worst[1]!r}"

    def notes(self) -> list[str]:
        reason = "differed by more only where near-ties, overflow or rounding explain it"
        notes = [f"{_listed(self.excused)} {reason}"] if self.excused else []
        overflow = f"that runtime overflowed on inputs as large as {LARGE[1]:g}"
        return [*notes, overflow] if self.overflowed else notes

    def __str__(self) -> str:
        inputs = "one seeded input" if self.count == 1 else f"{self.count} seeded inputs"
        return f"on {inputs}: {self.finding()}"

    def _record(self, inputs: Arrays, expected: Arrays, found: Arrays) -> None:
        if missing := [name for name in expected if name not in found]:
            raise self._mismatch(f"it has no output like {_listed(missing)}")
        self.count += 1
        for name, verdict in judge(self.model, inputs, expected, found, self.tolerance).items():
            if verdict.status == "differs":
                raise self._mismatch(_how(name, verdict, expected[name], found[name]))
            if verdict.status == "rounding":
                self.excused[name] = None
            self.evidence[name].append(verdict.evidence)
            self.worst = max(self.worst, (verdict.difference, name))

    def _mismatch(self, finding: str) -> ModelError:
        if self.tolerance == FLOAT16_TOLERANCE:
            finding += "; float16 may be too coarse for this model"
        return ModelError(
            f"mismatch, so nothing was written. Compared {self.subject}: {finding}. To find the "
            "layer, write it with --no-verify and run irconv verify"
        )


def _is_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())


def _how(name: str, verdict: Verdict, expected: Array, found: Array) -> str:
    if np.squeeze(expected).shape != np.squeeze(found).shape:
        return f"{name!r} is {describe(found.shape)}, and should be {describe(expected.shape)}"
    if np.isinf(verdict.difference):
        return f"{name!r} has values that are not finite where the engine's are"
    return f"{name!r} differs by {verdict.difference:.1e} of its largest value"


def _compare_behind(
    trial: _Trial, backend: Backend, file: str, options: Mapping[str, Any]
) -> _Trial | None:
    """Try a second export that ends before the outputs which showed nothing."""
    names = _telling_ancestors(trial.model, trial.blind_outputs(), trial.tolerance)
    if not names:
        return None
    model = cut(trial.model, names)
    with tempfile.TemporaryDirectory(prefix="irconv-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", ModelWarning)  # the first export gave them
        try:
            backend.write(model, Path(folder, file), **options)
        except ModelError:
            return None  # the format cannot end there
        run = open_export(backend, Path(folder, file))[0]
        behind = _Trial(model, trial.subject, trial.tolerance).conducted(run)
    return behind if behind.count and len(behind.blind_outputs()) < len(names) else None


def _telling_ancestors(model: Graph, blind: list[str], tolerance: float) -> list[str]:
    """The nearest tensors before `blind` that neither hang on a ranking nor are flat."""
    varying, chosen = dependence(model)
    found: list[str] = []
    for _ in range(_STEPS_BACK):
        needed = {name for output in blind for name in model.producers[output].inputs}
        for node in reversed(model.nodes):
            if node.output in needed and node.output in chosen:
                needed.update(node.inputs)
        needed &= varying - chosen
        names = [name for name in model.producers if name in needed]
        if not names:
            break
        front = cut(model, names)
        try:
            _, values = on_seeded_inputs(front, Session(front, backend="plain").run, 0)
        except ModelError:
            break
        blind = [name for name in names if not is_telling(values[name], tolerance)]
        found += [name for name in names if name not in blind]
    return found


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(repr(name) for name in list(names)[:3])
    return shown + (f" and {len(names) - 3} more" if len(names) > 3 else "")
