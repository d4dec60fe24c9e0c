"""Make the trainer for a run: from a cfg and its weights, or from the run's checkpoint."""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any

from ir_convert.errors import ModelError, require, warn
from ir_convert.graph import Graph
from ir_convert.training import checkpoint
from ir_convert.training.settings import Settings, dialect_of, settings_for
from ir_convert.training.trainer import Trainer

Say = Callable[[str], None]
Load = Callable[..., Graph]
"""Loads the run's model, given some arguments of `load`."""


def start(
    load: Load, given: Mapping[str, Any], engine: Mapping[str, Any], say: Say, *, clear: bool
) -> tuple[Graph, Trainer]:
    """Weights go on through the schedule from where their header says, unless that cannot be."""
    model = load(partial=True, seed=given.get("seed", 0))
    settings = _settings(model, given)
    batch = settings.mini_batch * settings.subdivisions
    done = 0 if clear else model.metadata["darknet"]["seen"] // batch
    if fresh := model.metadata.get("untrained"):
        say("all layers start fresh" if fresh is True else f"fresh layers: {_runs(model, fresh)}")
        done = 0
    elif done >= settings.max_batches:
        say(f"the weights have had {done:,} batches, the whole schedule: it starts again from 0")
        done = 0
    elif done:
        say(f"the weights have had {done:,} batches: going on from there (--clear starts from 0)")
    return model, Trainer(model, **engine, seen=done * batch, **asdict(settings))


def resume(
    path: Path, load: Load, given: Mapping[str, Any], engine: Mapping[str, Any], say: Say
) -> tuple[Graph, Trainer]:
    """The layers must be the checkpoint's. [net] may have changed, as after a divergence."""
    saved = checkpoint.read(path)
    extra, before = saved.record.get("extra"), saved.record.get("settings")
    if not (isinstance(extra, dict) and isinstance(before, dict) and "steps" in extra):
        raise ModelError(f"{path} was not written by irconv train")
    model = load(dialect=dialect_of(saved.model).name)
    settings = _settings(model, {"seed": before.get("seed", 0), **given})
    another = f"the model in {path}: to start another run, choose another folder (--output)"
    require(model.inputs == saved.model.inputs, f"the input's size differs from that of {another}")
    for new, old in zip_longest(_layers(model), _layers(saved.model)):
        require(new == old, f"{(new or old)[0]} differs from that of {another}")
    for key, value in asdict(settings).items():
        if before.get(key) != (list(value) if isinstance(value, tuple) else value):
            say(f"{key} changes from {before.get(key)} to {value}")
    trainer = Trainer.resume(path, **engine, **asdict(settings))
    say(f"resuming {path} after batch {trainer.iteration:,}")
    return model, trainer


def _settings(model: Graph, given: Mapping[str, Any]) -> Settings:
    require(
        "darknet" in model.metadata,
        "irconv train takes a darknet cfg: convert the model to one, or use ir_convert.Trainer",
    )
    settings = settings_for(model, given)
    require(settings.max_batches, "the run has no end: set max_batches= in [net], or --max-batches")
    if settings.batch == 1:
        warn("batch=1 is a cfg's setting for inference, and trains badly: try --batch 64")
    return settings


def _layers(model: Graph) -> list[tuple[str, str, dict[str, str]]]:
    origins = filter(None, (node.origin for node in model.nodes))
    return list({x.layer: (x.layer, x.type, dict(x.options)) for x in origins}.values())


def _runs(model: Graph, fresh: list[str]) -> str:
    """The layers by number, as in "29 to 36". Layers without weights do not break a run."""
    layers = dict.fromkeys(node.layer for node in model.nodes if any(node.stored))
    spans = []
    for is_fresh, run in groupby(layers, set(fresh).__contains__):
        if is_fresh:
            first, *rest = (layer.removeprefix("layer_") for layer in run)
            spans.append(f"{first} to {rest[-1]}" if rest else first)
    return ", ".join(spans)
