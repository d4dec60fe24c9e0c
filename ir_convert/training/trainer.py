"""Train a model, one darknet mini-batch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any, NoReturn, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from ir_convert.backend import plugin
from ir_convert.errors import ModelError, located, require
from ir_convert.files import StrPath
from ir_convert.frontends.darknet.dialect import PJREDDIE
from ir_convert.graph import Array, Graph
from ir_convert.passes.resize import with_inputs
from ir_convert.session import checked_inputs
from ir_convert.shapes import Shape, describe
from ir_convert.training import checkpoint, schedule
from ir_convert.training.batches import shuffled
from ir_convert.training.distributed import Group
from ir_convert.training.divergence import ADVICE, Diverged, forward_fault, parameter_fault
from ir_convert.training.learner import DeviceArray, Plan, Prepare, is_rolling
from ir_convert.training.losses import Context, Head, LossChoice, find_heads
from ir_convert.training.refusals import refuse_unimplemented
from ir_convert.training.rewrite import TrainingGraph, for_training
from ir_convert.training.settings import dialect_of, settings_for
from ir_convert.training.variables import Variables

Inputs = Mapping[str, ArrayLike] | ArrayLike
_PLANS_KEPT = 2  # each may hold a whole network's activations


@dataclass(frozen=True)
class Progress:
    """Where a run stands. With the seed, this also settles every random draw."""

    seen: int = 0
    iteration: int = 0
    updates: int = 0
    """Those of this run, whereas `iteration` includes those that the model came with."""
    steps: int = 0
    """This rank's mini-batches since the last update; `images` and `loss` are their totals."""
    images: int = 0
    loss: float = 0.0
    skipped: int = 0
    """Mini-batches that the current batch is short of."""
    batch_loss: float | None = None


class Trainer:
    """Trains a copy of `model` by darknet's rules. docs/training.md states them.

    Args:
        backend: What runs the layers: "numpy", "plain" or "torch".
        device: For "torch", such as "cuda".
        loss: A loss for every output, or a mapping from tensors to losses, in place of the model's
            own. Each is "softmax", "logistic", "sse", "L1", "smooth", or a function from the
            tensor and the truth to the cost and its gradient.
        seen: The count of images to start from, in place of the model's. 0 restarts the schedule.
        mixed_precision: Let "torch" run products in bfloat16.
        group: The ranks that share out each batch, from `distributed.join`.
        settings: Fields of `Settings`, which take the place of the cfg's.
    """

    def __init__(
        self,
        model: Graph,
        backend: str = "numpy",
        device: str | None = None,
        threads: int | None = None,
        *,
        loss: LossChoice = None,
        seen: int | None = None,
        mixed_precision: bool = False,
        group: Group | None = None,
        **settings: Any,
    ) -> None:
        require(threads is None or threads > 0, f"cannot run on {threads} threads")
        require(model.inputs, "a model without inputs cannot be trained")
        refuse_unimplemented(model)
        self.settings = settings_for(model, settings)
        self.group = group or Group()
        self.extra: Any = None
        """After `resume`, what was given to `save_checkpoint`."""
        subdivisions, ranks = self.settings.subdivisions, self.group.size
        require(
            subdivisions % ranks == 0,
            f"{ranks} ranks cannot share out subdivisions={subdivisions}: make it a multiple",
        )
        each = subdivisions // ranks
        self.share = range(self.group.rank * each, (self.group.rank + 1) * each)
        """Which of each batch's mini-batches this rank must be given, in order."""

        self._source, self._loss, self._heads = model, loss, find_heads(model, loss)
        prepare: Prepare = plugin("learners", backend)
        self._learner = prepare(threads=threads, device=device, mixed_precision=mixed_precision)
        graph = for_training(model, self._heads, self.settings.rolling_rate).graph
        self._variables = Variables(model, graph, self.settings, self._learner.device)
        self._plan = lru_cache(_PLANS_KEPT)(self._make_plan)
        self._progress = self._start(seen)
        self._mark_batch_start()
        self._ranks_compared = False

    @property
    def seen(self) -> int:
        """The images seen, as darknet counts them in the header of a weights file."""
        return self._progress.seen + self._progress.images

    @property
    def iteration(self) -> int:
        """The updates so far, as `max_batches` counts them."""
        return self._progress.iteration

    @property
    def learning_rate(self) -> float:
        """The rate of the latest update."""
        return schedule.learning_rate(self.settings, self.iteration)

    @property
    def batch_loss(self) -> float | None:
        """The mean loss of the mini-batches, on all ranks, behind the latest update."""
        return self._progress.batch_loss

    @property
    def gradients(self) -> dict[str, Array]:
        """Each learnt weight's gradient, summed over the batch so far or the one just applied."""
        sums = self._variables.packing.unpack(self._variables.sums)
        return {name: -sums[name] for name in self._variables.sum_views}

    @property
    def model(self) -> Graph:
        """A snapshot, ready for `save` or `Session`. Later steps do not change it."""
        parameters, metadata = dict(self._source.parameters), dict(self._source.metadata)
        for name, data in self._variables.snapshot().items():
            parameters[name] = replace(parameters[name], data=data)
        if "darknet" in metadata:
            metadata["darknet"] = {**metadata["darknet"], "seen": self.seen}
        else:
            metadata["seen"] = self.seen
        if self._progress.updates:
            metadata.pop("untrained", None)
        return replace(self._source, parameters=parameters, metadata=metadata)

    def step(self, x: Inputs, truth: Any) -> float:
        """Learn from one mini-batch, and return its loss. Each batch's last step updates.

        `truth` goes to every loss layer, unless it is a mapping from their names.
        """
        inputs = checked_inputs(self._source, x)
        shapes = tuple(array.shape for array in inputs.values())
        rate = schedule.learning_rate(self.settings, self.iteration + 1)
        training, plan = self._plan(shapes)
        progress, images = self._progress, shapes[0][0] if shapes[0] else 1
        place = self.share[progress.skipped + progress.steps]
        for index, (name, draw) in enumerate(training.draws.items()):
            key = [self.settings.seed, 1 + index, progress.iteration, place]
            inputs[name] = draw(np.random.default_rng(key))
        if not progress.steps:
            self._begin_batch()
        statistics = self._variables.statistics * 1
        with np.errstate(all="ignore"):
            try:
                seen = self.seen + (self.share.start + 1) * images
                context = Context(self._learner.device, shapes[0], seen)
                costs, deltas = self._losses(training, plan.forward(inputs), truth, context)
            except BaseException:
                self._variables.statistics[:] = statistics
                raise
            plan.backward(deltas)
            loss = self._checked_loss(list(map(float, costs)), training.graph, inputs)
            self._progress = replace(
                progress,
                steps=progress.steps + 1,
                images=progress.images + images,
                loss=progress.loss + loss,
            )
            if place == self.share[-1]:
                self._update(rate, training.graph, inputs)
        return loss

    def fit(
        self,
        x: Inputs | Iterable[tuple[Inputs, Any]],
        truth: Any = None,
        *,
        epochs: int = 1,
        on_step: Callable[[float], object] | None = None,
    ) -> list[float]:
        """Step through the data `epochs` times, or until `max_batches`. Returns each step's loss.

        Give arrays of all examples and their truths, to be shuffled and cut into whole batches, or
        an iterable of (inputs, truth) mini-batches.
        """
        require(not self._finished, schedule.finished(self.settings))
        one_shot = truth is None and isinstance(x, Iterator)
        require(epochs == 1 or not one_shot, "an iterator lasts one epoch: give a list, or arrays")
        arrays = truth is not None
        require(arrays or not isinstance(x, np.ndarray | Mapping), "fit needs the truth for x")
        losses = []
        for _ in range(epochs):
            batches: Any = x
            if arrays:
                batches = shuffled(x, truth, self.settings, self.share, self.iteration)
            for inputs, wanted in batches:
                losses.append(self.step(inputs, wanted))
                if on_step:
                    on_step(losses[-1])
                if self._finished:
                    return losses
        return losses

    def save_checkpoint(self, path: StrPath, extra: Any = None) -> None:
        """Write all that `resume` needs to one file, whole or not at all. Only rank 0 writes.

        `extra` is any JSON value, such as the position in the data.
        """
        progress, variables = self._progress, self._variables
        require(self.group.size == 1 or not progress.steps, "ranks can save only between batches")
        if self.group.rank:
            return
        model = self.model
        values = {name: model.parameters[name].data for name in variables.value_views}
        if fault := parameter_fault(model, values, "value"):
            raise Diverged(f"{fault}. {path} was left as it is")
        buffers = {**variables.moments, **({"sums": variables.sums} if progress.steps else {})}
        choices = self._loss.values() if isinstance(self._loss, Mapping) else [self._loss]
        record = {
            "settings": asdict(self.settings),
            "progress": asdict(progress),
            "loss": False if any(map(callable, choices)) else self._loss,
            "extra": extra,
        }
        arrays = {kind: variables.packing.unpack(flat) for kind, flat in buffers.items()}
        checkpoint.write(path, checkpoint.Checkpoint(model, arrays, record))

    @classmethod
    def resume(
        cls,
        path: StrPath,
        backend: str = "numpy",
        device: str | None = None,
        threads: int | None = None,
        **options: Any,
    ) -> Self:
        """Go on from a checkpoint, on any backend. `options` are those of `Trainer`."""
        saved = checkpoint.read(path)
        with located(path):
            try:
                progress = Progress(**saved.record["progress"])
                stored = {**saved.record["settings"], "loss": saved.record["loss"]}
                extra = saved.record["extra"]
            except (KeyError, TypeError):
                raise ModelError("it is damaged") from None
            require("seen" not in options, "a resumed run keeps its own seen")
            options = stored | options
            require(options["loss"] is not False, "its loss was a function: give it again as loss=")
            trainer = cls(saved.model, backend, device, threads, **options)
            for key in "adam", "ema_alpha":
                require(options[key] == stored[key], f"{key} cannot change during a run")
            if progress.steps or progress.skipped:
                same = len(trainer.share) == trainer.settings.subdivisions == stored["subdivisions"]
                require(same, "it stopped within a batch: resume alone, with the same subdivisions")
        variables = trainer._variables
        for kind, flat in {**variables.moments, "sums": variables.sums}.items():
            flat[:] = variables.packing.pack(saved.buffers.get(kind, {}))
        trainer._progress, trainer.extra = progress, extra
        return trainer

    @property
    def _finished(self) -> bool:
        return 0 < self.settings.max_batches <= self.iteration

    def _start(self, seen: int | None) -> Progress:
        metadata, settings = self._source.metadata, self.settings
        if seen is None:
            seen = metadata.get("darknet", metadata).get("seen", 0)
        if not isinstance(seen, int | np.integer) or seen < 0:
            raise ModelError(f"seen must be a count of images, not {seen!r}")
        iteration, skipped = divmod(int(seen) // settings.mini_batch, settings.subdivisions)
        # pjreddie's darknet updates whenever `seen` completes a batch, so its first may be short.
        follows_seen = dialect_of(self._source) is PJREDDIE and self.group.size == 1
        return Progress(int(seen), iteration, skipped=skipped if follows_seen else 0)

    def _make_plan(self, shapes: tuple[Shape, ...]) -> tuple[TrainingGraph, Plan]:
        with located(f"with input {' and '.join(map(describe, shapes))}"):
            sized = with_inputs(self._source, dict(zip(self._source.inputs, shapes, strict=True)))
            training = for_training(sized, self._heads, self.settings.rolling_rate)
            for node in filter(is_rolling, training.graph.nodes):
                if math.prod(node.shape) == node.shape[1]:
                    raise ModelError(f"{node}: batch norm needs a mini-batch of at least 2 images")
        variables = self._variables
        plan = self._learner.plan(training.graph, variables.value_views, variables.sum_views)
        return training, plan

    def _losses(
        self,
        training: TrainingGraph,
        outputs: Mapping[str, DeviceArray],
        truth: Any,
        context: Context,
    ) -> tuple[list[DeviceArray], dict[str, DeviceArray]]:
        costs, deltas = [], dict[str, DeviceArray]()
        for head, name in zip(self._heads, training.tensors, strict=True):
            with located(head.place):
                cost, delta = head.loss(outputs[name], _truth_for(head, truth), context)
            costs.append(cost)
            deltas[name] = deltas[name] + delta if name in deltas else delta
        return costs, deltas

    def _checked_loss(self, costs: list[float], graph: Graph, inputs: Mapping[str, Array]) -> float:
        for head, cost in zip(self._heads, costs, strict=True):
            if not math.isfinite(cost):
                self._diverge(graph, inputs, f"{head.place}: the loss is {cost}; {ADVICE}")
        return sum(costs) / len(costs)

    def _mark_batch_start(self) -> None:
        self._statistics_at_start = self._variables.statistics * 1

    def _begin_batch(self) -> None:
        if self.group.size > 1 and not self._ranks_compared:
            self._compare_ranks()
        self._mark_batch_start()
        self._variables.sums[:] = 0
        if self.group.rank:
            self._variables.statistics[:] = 0  # so that it ends as this rank's contribution alone

    def _compare_ranks(self) -> None:
        digest = xxhash.xxh32(self._learner.device.get(self._variables.weights).tobytes())
        digest.update(repr((self.settings, self._progress)).encode())
        first, *others = self.group.gather(digest.intdigest())
        require(
            all(other == first for other in others),
            "the ranks start from different weights, settings or checkpoints: give each the same",
        )
        self._ranks_compared = True

    def _update(self, rate: float, graph: Graph, inputs: Mapping[str, Array]) -> None:
        progress, variables = self._progress, self._variables
        if self.group.size > 1:
            self._join_ranks()
        totals = self.group.gather(progress.steps, progress.images, progress.loss)
        steps, images, loss = map(sum, zip(*totals, strict=True))
        if not math.isfinite(float(variables.sums.sum())):
            fault = parameter_fault(graph, variables.packing.unpack(variables.sums), "gradient")
            self._diverge(graph, inputs, fault or f"the gradients overflow; {ADVICE}")
        iteration, updates = progress.iteration + 1, progress.updates + 1
        counts_from_seen = (
            "darknet" in self._source.metadata and dialect_of(self._source) is not PJREDDIE
        )
        whole = int(images) + progress.skipped * self.settings.mini_batch
        variables.update(rate, whole, iteration if counts_from_seen else updates)
        variables.average(iteration, is_first=updates == 1)
        self._progress = Progress(
            progress.seen + int(images), iteration, updates, batch_loss=loss / steps
        )

    def _join_ranks(self) -> None:
        """Add up the deltas, and give the statistics that one process would have ended with."""
        variables, later_steps = self._variables, self.settings.subdivisions - self.share.stop
        self.group.add_up(variables.sums)
        if variables.retention:
            faded = {name: kept**later_steps for name, kept in variables.retention.items()}
            variables.statistics *= variables.statistic_packing.pack(faded)
            self.group.add_up(variables.statistics)

    def _diverge(self, graph: Graph, inputs: Mapping[str, Array], otherwise: str) -> NoReturn:
        fault = forward_fault(graph, inputs, self._learner, self._variables) or otherwise
        self._variables.statistics[:] = self._statistics_at_start
        self._progress = replace(self._progress, steps=0, images=0, loss=0.0)
        raise Diverged(f"update {self.iteration + 1} diverged: {fault}")


def _truth_for(head: Head, truth: Any) -> Any:
    if not isinstance(truth, Mapping):
        return truth
    require(head.name in truth, f"the truth has no entry {head.name!r}, only {list(truth)}")
    return truth[head.name]
