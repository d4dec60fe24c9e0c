"""Compare the engine with another runtime layer by layer, and find where they part."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ir_convert.backend import Arrays, find_backend
from ir_convert.comparing import FLOAT16_TOLERANCE, TOLERANCE, difference
from ir_convert.comparing.measure import closest, is_telling
from ir_convert.comparing.probes import RANGES, on_seeded_inputs, seeded_inputs
from ir_convert.comparing.rounding import judge
from ir_convert.diagnostics.findings import Findings
from ir_convert.diagnostics.layers import layers_of
from ir_convert.diagnostics.references import FRAMEWORKS, Reference
from ir_convert.diagnostics.report import Verification
from ir_convert.diagnostics.scratch import scratch_folder
from ir_convert.diagnostics.traces import Trace, trace_export
from ir_convert.errors import ModelError, require
from ir_convert.files import StrPath
from ir_convert.graph import Array, Graph
from ir_convert.passes.cut import cut, prune
from ir_convert.session import Session, checked_inputs

_FLAT_SHARE = 0.02  # a head's masks and indices are flat on any input

Pairs = dict[str, tuple[str, Array]]
"""For our tensors, the other runtime's name and values."""


def verify(
    model: Graph,
    against: StrPath,
    inputs: Mapping[str, ArrayLike] | ArrayLike | None = None,
    *,
    files: Sequence[StrPath] = (),
    seed: int = 0,
    tolerance: float | None = None,
) -> Verification:
    """Run `model` in the engine and in another runtime, and compare every layer that shows.

    Args:
        against: The main file of an export, which is run even if it is Python source. Or one of
            the strings "caffe", "darknet" and "opencv", to run `files` in that framework.
        inputs: By default, noise from `seed`.
        files: The structure and the weights that `model` was loaded from.
        tolerance: The largest difference allowed, as a share of a tensor's largest value.
    """
    require(tolerance is None or 0 < tolerance < 1, f"the tolerance cannot be {tolerance}")
    reference = None
    if isinstance(against, str) and against in FRAMEWORKS:
        reference = Reference.of(against, model, [Path(file) for file in files])
    model = prune(reference.model if reference else model)
    layers = layers_of(model)
    whole = cut(model, [*(name for layer in layers for name in layer.outputs), *model.outputs])
    whole = replace(whole, inputs=model.inputs)

    engine = Session(whole, backend="plain")

    def traced(arrays: Arrays, expected: Arrays) -> Trace:
        if reference:
            return reference.trace(arrays)
        return trace_export(Path(against), arrays, expected)

    if inputs is None:
        arrays, expected, trace = _on_noise(engine, traced, seed)
    else:
        arrays = checked_inputs(model, inputs)
        expected = engine.run(arrays)
        trace = traced(arrays, expected)
    is_half = any(array.dtype == np.float16 for array in trace.stored)
    tolerance = tolerance or (FLOAT16_TOLERANCE if is_half else TOLERANCE)

    pairs = _paired(model, expected, trace, tolerance, {})
    by_value = False
    # ONNX keeps our names. In the other formats, a tensor that differs has to be looked for.
    if len(pairs) < len(expected) and trace.structure:
        if places := _places_in_fresh_export(model, arrays, expected, trace, tolerance):
            pairs = _paired(model, expected, trace, tolerance, places)
        by_value = not places
    found = {name: array for name, (_, array) in pairs.items()}
    verdicts = judge(whole, arrays, expected, found, tolerance)
    places = {name: place for name, (place, _) in pairs.items()}
    subject = trace.runtime if reference else f"{Path(against).name} in {trace.runtime}"
    findings = Findings(model, layers, expected, verdicts, tolerance)
    return findings.report(subject, trace, places, by_value=by_value)


def _on_noise(
    engine: Session, traced: Callable[[Arrays, Arrays], Trace], seed: int
) -> tuple[Arrays, Arrays, Trace]:
    """Seeded inputs that both sides take, with the engine's results and the other runtime's."""
    span, inputs, expected = _liveliest_noise(engine, seed)
    try:
        return inputs, expected, traced(inputs, expected)
    except ModelError:  # the export may have fixed the batch
        if all(inputs[name].shape == shape for name, shape in engine.model.inputs.items()):
            raise
    inputs = seeded_inputs(engine.model, seed, span, declared=True)
    expected = engine.run(inputs)
    return inputs, expected, traced(inputs, expected)


def _liveliest_noise(engine: Session, seed: int) -> tuple[tuple[float, float], Arrays, Arrays]:
    """The range of noise that leaves the fewest layers flat, with those inputs and results.

    A net that expects pixels of 0 to 255 can fall silent on 0 to 1, and hide any fault.
    """
    best, fewest = None, inf
    for span in RANGES:
        try:
            inputs, results = on_seeded_inputs(engine.model, engine.run, seed, span)
        except ModelError:
            if best is None:
                raise
            continue
        flat = sum(not is_telling(array) for array in results.values())
        if flat < fewest:
            best, fewest = (span, inputs, results), flat
        if fewest <= _FLAT_SHARE * len(results):
            break
    assert best
    return best


def _paired(
    model: Graph, expected: Arrays, trace: Trace, tolerance: float, places: Mapping[str, str]
) -> Pairs:
    """Our tensors' counterparts: one that agrees if there is any, or else the one in its place."""
    pairs: Pairs = {}
    for name, array in expected.items():
        if name in model.outputs and name in trace.outputs:
            pairs[name] = name, trace.outputs[name]
            continue
        place = places.get(name, name)
        placed = None
        if place in trace.tensors:
            placed = closest(array, {place: trace.tensors[place]}) or (place, trace.tensors[place])
        if placed and difference(array, placed[1]) <= tolerance:
            pairs[name] = placed
            continue
        alike = closest(array, trace.tensors)
        # A tensor of zeros is like any other of zeros, which shows nothing.
        is_proof = not placed or is_telling(array, tolerance)
        if alike and is_proof and difference(array, alike[1]) <= tolerance:
            pairs[name] = alike
        elif placed:
            pairs[name] = placed
    return pairs


def _places_in_fresh_export(
    model: Graph, inputs: Arrays, expected: Arrays, trace: Trace, tolerance: float
) -> dict[str, str]:
    """Where our tensors lie in an export, learnt from a sound one of the same structure."""
    backend = find_backend(trace.format)
    with scratch_folder() as folder:
        path = folder / f"fresh{backend.suffixes[0]}"
        try:
            backend.write(model, path)
            fresh = trace_export(path, inputs, expected)
        except ModelError:
            return {}
    if fresh.structure != trace.structure:
        return {}
    pairs = _paired(model, expected, fresh, tolerance, {})
    return {name: place for name, (place, _) in pairs.items()}
