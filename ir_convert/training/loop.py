"""Feed a trainer until its schedule ends, saving and reporting on the way."""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import islice

from tqdm import tqdm

from ir_convert.errors import ModelError, warn
from ir_convert.graph import Graph
from ir_convert.signals import Stop
from ir_convert.training.data.background import ahead
from ir_convert.training.data.batches import Batches
from ir_convert.training.data.dataset import Dataset
from ir_convert.training.data.recipe import ClassifierRecipe, DetectorRecipe
from ir_convert.training.divergence import Diverged
from ir_convert.training.report import Log, Row, chart
from ir_convert.training.results import Results, write_text
from ir_convert.training.trainer import Trainer

_BATCHES_BETWEEN_SAVES = 100
_SECONDS_BETWEEN_SAVES = 600
_SHARE_FOR_SAVING = 0.01
_SECONDS_BETWEEN_LINES = 30
_SECONDS_TO_END_A_BATCH = 3


class _SavingTimes:
    """Every so many batches, and in any case every few minutes.

    Unless that number was given, a turn is skipped where saving would take too much of the time.
    """

    def __init__(self, every: int | None) -> None:
        self._every = every
        self._saved_at = self._affordable_at = time.monotonic()

    def run_if_due(self, batch: int, save: Callable[[], None]) -> None:
        now = time.monotonic()
        if self._every:
            is_turn = batch % self._every == 0
        else:
            is_turn = batch % _BATCHES_BETWEEN_SAVES == 0 and now > self._affordable_at
        if is_turn or now > self._saved_at + _SECONDS_BETWEEN_SAVES:
            save()
            self._saved_at = time.monotonic()
            self._affordable_at = now + (self._saved_at - now) / _SHARE_FOR_SAVING


class Run:
    """A trainer with its data and its files. Every rank has one, and rank 0's alone writes."""

    def __init__(
        self,
        trainer: Trainer,
        source: Graph,
        dataset: Dataset,
        recipe: ClassifierRecipe | DetectorRecipe,
        results: Results,
    ) -> None:
        self._trainer, self._results = trainer, results
        self._net = source.metadata["darknet"]["net"]
        self._names, self._fingerprint = dataset.names, dataset.fingerprint()
        self._batches = Batches(dataset, recipe, trainer.settings)
        self._steps: int = trainer.extra["steps"] if trainer.extra else 0
        """This rank's mini-batches since the latest update."""
        self._saved_batch = trainer.iteration if trainer.extra else None
        self._log: Log | None = None
        if trainer.extra and trainer.extra.get("dataset") != self._fingerprint:
            warn("the dataset's images or labels have changed since the checkpoint")
        if not trainer.group.rank:
            if not trainer.extra:
                results.clear()
            self._log = Log(results.log, self._saved_batch)

    @property
    def batches_done(self) -> int:
        return self._trainer.iteration

    @property
    def model(self) -> Graph:
        """The weights so far, under the [net] of the cfg as it is now."""
        model = self._trainer.model
        darknet = {**model.metadata["darknet"], "net": self._net}
        return replace(model, metadata={**model.metadata, "darknet": darknet})

    def train(self, stop: Stop, *, workers: int, save_every: int | None = None) -> bool:
        """Returns whether the schedule was finished. Either way the run has been saved."""
        trainer = self._trainer
        try:
            self._feed(stop, _SavingTimes(save_every), workers)
        except Diverged as fault:
            self._report()
            kept = "No checkpoint had been written yet"
            if self._saved_batch is not None:
                kept = f"{self._results.checkpoint} holds batch {self._saved_batch:,}, for --resume"
            raise ModelError(f"{fault}. {kept}") from None
        finished = trainer.iteration >= trainer.settings.max_batches
        self._save()
        if finished and self._log:
            self._results.write_model("final", self.model, self._names)
        return finished

    def _feed(self, stop: Stop, saving: _SavingTimes, workers: int) -> None:
        trainer, settings = self._trainer, self._trainer.settings
        updates = range(trainer.iteration, settings.max_batches)
        positions = (x * settings.subdivisions + place for x in updates for place in trainer.share)
        loaded = ahead(self._batches, islice(positions, self._steps, None), workers)
        updated_at = time.monotonic()
        with closing(loaded), closing(_Progress(updates, silent=not self._log)) as progress:
            for images, truth in loaded:
                trainer.step(images, truth)
                self._steps = (self._steps + 1) % len(trainer.share)
                if self._steps:
                    # Only whole batches can be resumed by several ranks, so they are preferred.
                    if stop.has_waited(_SECONDS_TO_END_A_BATCH) and trainer.group.size == 1:
                        return
                    continue
                started_at, updated_at = updated_at, time.monotonic()
                self._record(updated_at - started_at, progress)
                if trainer.group.any(bool(stop.signal)) or trainer.iteration == updates.stop:
                    return
                saving.run_if_due(trainer.iteration, self._save)

    def _record(self, seconds: float, progress: _Progress) -> None:
        if self._log:
            trainer = self._trainer
            loss, rate = trainer.batch_loss or 0.0, trainer.learning_rate
            progress.show(self._log.add(trainer.iteration, trainer.seen, loss, rate, seconds))

    def _save(self) -> None:
        extra = {"steps": self._steps, "dataset": self._fingerprint}
        self._report()  # first, so that the log is never behind the checkpoint
        self._trainer.save_checkpoint(self._results.checkpoint, extra)
        self._saved_batch = self._trainer.iteration
        if self._log:
            self._results.write_model("last", self.model, self._names)

    def _report(self) -> None:
        if self._log:
            self._log.flush()
            results, batches = self._results, self._trainer.settings.max_batches
            write_text(results.chart, chart(self._log.rows, batches, results.name))


class _Progress:
    """A bar on a terminal. A file or a pipe gets the same as a line, now and then."""

    def __init__(self, updates: range, *, silent: bool) -> None:
        self._updates, self._started, self._shown = updates, time.monotonic(), -float("inf")
        self._bar = tqdm(
            total=updates.stop, initial=updates.start, unit="batch", disable=silent or None
        )

    def show(self, row: Row) -> None:
        state, now = f"loss {row.average_loss:.4g}, rate {row.rate:.3g}", time.monotonic()
        if not self._bar.disable:
            self._bar.set_postfix_str(state, refresh=False)
            self._bar.update()
        elif now > self._shown + _SECONDS_BETWEEN_LINES or row.batch == self._updates.stop:
            self._shown, updates = now, self._updates
            meter = tqdm.format_meter(
                row.batch,
                updates.stop,
                now - self._started,
                ncols=0,
                unit="batch",
                postfix=state,
                initial=updates.start,
            )
            print(meter, file=sys.stderr, flush=True)

    def close(self) -> None:
        self._bar.close()
