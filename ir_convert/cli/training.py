"""What `irconv train` does, from its options to its last line."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from signal import SIGINT
from typing import Any

import click

from ir_convert.cli.scores import print_evaluation
from ir_convert.errors import ModelWarning, located
from ir_convert.graph import Graph
from ir_convert.loading import load
from ir_convert.signals import deferred_signals, exit_status
from ir_convert.training import distributed, starting
from ir_convert.training.data.background import loader_threads
from ir_convert.training.data.dataset import Dataset, open_dataset
from ir_convert.training.data.layout import Layout
from ir_convert.training.data.recipe import read_recipe
from ir_convert.training.evaluate import evaluate_classifier, evaluate_detector
from ir_convert.training.loop import Run
from ir_convert.training.results import Results
from ir_convert.training.trainer import Trainer
from ir_convert.vision.heads import is_detector

_SETTINGS = ("max_batches", "batch", "subdivisions", "learning_rate", "seed")


@dataclass
class Job:
    """The command's arguments and options."""

    data: str
    cfg: str
    weights: str | None
    output: str | None
    resume: bool
    overwrite: bool
    clear: bool
    max_batches: int | None
    batch: int | None
    subdivisions: int | None
    learning_rate: float | None
    seed: int | None
    dialect: str | None
    save_every: int | None
    cache: int
    workers: int | None
    threads: int | None
    device: str | None
    mixed_precision: bool
    _rank: int = field(default=0, init=False)

    def run(self) -> None:
        with distributed.join(self.device) as group:
            self._rank = group.rank
            if group.rank:
                warnings.simplefilter("ignore", ModelWarning)
            layout = Layout.read(Path(self.data))
            results = Results(Path(self.output or layout.backup_folder()), Path(self.cfg).stem)
            run, train, valid = self._prepare(layout, results, group)
            workers = self.workers
            if workers is None:
                workers = loader_threads(in_memory=train.images.has_room, on_cpu=not self.device)
            with deferred_signals() as stop:
                finished = run.train(stop, workers=workers, save_every=self.save_every)
        if not finished:
            saved = f"stopped after batch {run.batches_done:,}, and saved {results.checkpoint}"
            self._say(f"{saved}: run this again with --resume to go on")
            raise SystemExit(exit_status(stop.signal or SIGINT))  # it may have been another rank's
        if not self._rank:
            click.echo(f"wrote {results.model('final')}, with its .cfg and .names")
        if valid:
            model = run.model
            evaluate = evaluate_detector if is_detector(model) else evaluate_classifier
            print_evaluation(evaluate(model, valid, threads=self.threads, device=self.device))

    def _prepare(
        self, layout: Layout, results: Results, group: distributed.Group
    ) -> tuple[Run, Dataset, Dataset | None]:
        """The run and its two splits. The loaded model is let go: the trainer has a copy."""
        model, trainer = self._trainer(layout, results, group)
        with located(self.cfg):
            recipe = read_recipe(model)
        room = self.cache << 20
        train = open_dataset(layout, "train", model, detail=recipe.detail, cache_bytes=room)
        has_valid = layout.has("valid") and not group.rank
        valid = open_dataset(layout, "valid", model) if has_valid else None
        self._announce(trainer, train, str(recipe), model.metadata["darknet"]["dialect"])
        group.gather(0)  # every rank has looked at the folder before rank 0 changes it
        return Run(trainer, model, train, recipe, results), train, valid

    def _trainer(
        self, layout: Layout, results: Results, group: distributed.Group
    ) -> tuple[Graph, Trainer]:
        resuming = self.resume and results.checkpoint.exists()
        files = [Path(x) for x in (self.cfg, None if resuming else self.weights) if x]
        inputs = [*files, *filter(None, map(layout.names_file, ("names", "labels")))]
        results.check(inputs, may_replace=resuming or self.overwrite)

        def load_model(**arguments: Any) -> Graph:
            arguments.setdefault("dialect", self.dialect)
            return load(*files, **arguments)

        given = {key: value for key in _SETTINGS if (value := getattr(self, key)) is not None}
        engine = {
            "backend": "torch" if self.device else "numpy",
            "device": self.device,
            "threads": self.threads,
            "mixed_precision": self.mixed_precision,
            "group": group,
        }
        if resuming:
            return starting.resume(results.checkpoint, load_model, given, engine, self._say)
        return starting.start(load_model, given, engine, self._say, clear=self.clear)

    def _announce(self, trainer: Trainer, train: Dataset, augmentation: str, dialect: str) -> None:
        settings = trainer.settings
        batch = settings.mini_batch * settings.subdivisions
        epochs = settings.max_batches * batch / len(train)
        self._say(
            f"{len(train):,} images in {len(train.names):,} classes; {settings.max_batches:,} "
            f"batches of {batch} ({epochs:,.1f} epochs), by the rules of {dialect}'s darknet"
        )
        self._say(f"augmentation: {augmentation}")

    def _say(self, message: str) -> None:
        if not self._rank:
            click.echo(message, err=True)
