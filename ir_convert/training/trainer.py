"""Train a model, one darknet mini-batch at a time."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np
import xxhash
from numpy.typing import ArrayLike

from ir_convert.backend import plugin
from ir_convert.errors import ModelError, located, require
from ir_convert.files import StrPath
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
from ir_convert.training.progress import Progress
from ir_convert.training.refusals import refuse_unimplemented
from ir_convert.training.rewrite import TrainingGraph, for_training, releases
from ir_convert.training.settings import settings_for
from ir_convert.training.variables import Variables

Inputs = Mapping[str, ArrayLike] | ArrayLike
_PLANS_KEPT = 2  # each may hold a whole network's activations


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

        self._loss, self._heads = loss, find_heads(model, loss)
        prepare: Prepare = plugin("learners", backend)
        self._learner = prepare(threads=threads, device=device, mixed_precision=mixed_precision)
        graph = for_training(model, self._heads, self.settings.rolling_rate).graph
        self._variables = Variables(model, graph, self.settings, self._learner.device, self.group)
        self._source = _with_data(model, self._variables.on_host())  # lets the given weights go
        self._progress = Progress.start(model, self.settings, seen, ranks)
        self._releases = releases(model)
        self._plans: dict[object, tuple[TrainingGraph, Plan]] = {}
        self._ranks_compared = ranks == 1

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
        """Each weight's gradient, summed over the batch so far or the one just applied."""
        sums = self._variables.packing.unpack(self._variables.sums)
        return {name: -total for name, total in sums.items()}

    @property
    def model(self) -> Graph:
        """A snapshot, ready for `save` or `Session`. Later steps do not change it."""
        require(not (self.group.rank and self._progress.steps), "within a batch, ask rank 0")
        metadata = dict(self._source.metadata)
        if "darknet" in metadata:
            metadata["darknet"] = {**metadata["darknet"], "seen": self.seen}
        else:
            metadata["seen"] = self.seen
        if self._progress.updates:
            metadata.pop("untrained", None)
        return replace(_with_data(self._source, self._variables.snapshot()), metadata=metadata)

    def step(self, x: Inputs, truth: Any) -> float:
        """Learn from one mini-batch, and return its loss. Each batch's last step updates.

        `truth` goes to every loss layer, unless it is a mapping from their names. If a step fails,
        the trainer is back where its latest update left it.
        """
        try:
            with np.errstate(all="ignore"):
                return self._step(checked_inputs(self._source, x), truth)
        except BaseException:
            self._variables.abandon_batch()
            self._progress = replace(self._progress, steps=0, images=0, loss=0.0)
            raise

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
        buffers = variables.buffers()
        checkpoint.Checkpoint(model, self.settings, self._loss, progress, buffers, extra).write(
            path
        )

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
            trainer = cls(saved.model, backend, device, threads, **saved.arguments(options))
            trainer._variables.restore(saved.buffers)
        trainer._progress, trainer.extra = saved.progress, saved.extra
        return trainer

    @property
    def _finished(self) -> bool:
        return 0 < self.settings.max_batches <= self.iteration

    def _step(self, inputs: dict[str, Array], truth: Any) -> float:
        shapes = tuple(array.shape for array in inputs.values())
        training, plan = self._plan(shapes)
        progress, images = self._progress, shapes[0][0] if shapes[0] else 1
        place = self.share[progress.skipped + progress.steps]
        for index, (name, draw) in enumerate(training.draws.items(), 1):
            key = [self.settings.seed, index, progress.iteration, place]
            inputs[name] = draw(np.random.default_rng(key))
        if not self._ranks_compared:
            self._compare_ranks()
        if not progress.steps:
            self._variables.begin_batch()
        seen = self.seen + (self.share.start + 1) * images
        context = Context(self._learner.device, shapes[0], seen)
        costs, deltas = self._losses(training, plan.forward(inputs), truth, context)
        plan.backward(deltas)
        loss = self._checked_loss(list(map(float, costs)), training.graph, inputs)
        self._progress = replace(
            progress,
            steps=progress.steps + 1,
            images=progress.images + images,
            loss=progress.loss + loss,
        )
        if place == self.share[-1]:
            self._update(training.graph, inputs)
        return loss

    def _plan(self, shapes: tuple[Shape, ...]) -> tuple[TrainingGraph, Plan]:
        key = shapes, sum(release <= self.iteration for release in self._releases)
        if key not in self._plans and len(self._plans) == _PLANS_KEPT:
            del self._plans[next(iter(self._plans))]
        self._plans[key] = self._plans.pop(key) if key in self._plans else self._make_plan(shapes)
        return self._plans[key]

    def _make_plan(self, shapes: tuple[Shape, ...]) -> tuple[TrainingGraph, Plan]:
        with located(f"with input {' and '.join(map(describe, shapes))}"):
            sized = with_inputs(self._source, dict(zip(self._source.inputs, shapes, strict=True)))
            training = for_training(sized, self._heads, self.settings.rolling_rate, self.iteration)
            for node in filter(is_rolling, training.graph.nodes):
                if math.prod(node.shape) == node.shape[1]:
                    raise ModelError(f"{node}: batch norm needs a mini-batch of at least 2 images")
        variables = self._variables
        sums = variables.packing.views(variables.sums)
        sums = {name: view for name, view in sums.items() if name not in training.cut_off}
        return training, self._learner.plan(training.graph, variables.value_views, sums)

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

    def _compare_ranks(self) -> None:
        digest = xxhash.xxh32(self._learner.device.get(self._variables.weights).tobytes())
        digest.update(repr((self.settings, self._progress)).encode())
        first, *others = self.group.gather(digest.intdigest())
        require(
            all(other == first for other in others),
            "the ranks start from different weights, settings or checkpoints: give each the same",
        )
        self._ranks_compared = True

    def _update(self, graph: Graph, inputs: Mapping[str, Array]) -> None:
        progress, variables = self._progress, self._variables
        iteration, updates = progress.iteration + 1, progress.updates + 1
        rate = schedule.learning_rate(self.settings, iteration)
        variables.join_ranks(later_steps=self.settings.subdivisions - self.share.stop)
        totals = self.group.gather(progress.steps, progress.images, progress.loss)
        steps, images, loss = map(sum, zip(*totals, strict=True))
        total = variables.device.total
        if not math.isfinite(total(variables.sums) + total(variables.statistics)):
            fault = parameter_fault(graph, variables.snapshot(), "value")
            fault = fault or parameter_fault(graph, self.gradients, "gradient")
            self._diverge(graph, inputs, fault or f"the gradients overflow; {ADVICE}")
        batch = int(images) + progress.skipped * self.settings.mini_batch
        variables.update(rate, batch, iteration, updates)
        self._progress = Progress(progress.seen + int(images), iteration, updates, loss / steps)

    def _diverge(self, graph: Graph, inputs: Mapping[str, Array], otherwise: str) -> NoReturn:
        fault = forward_fault(graph, inputs, self._learner, self._variables) or otherwise
        raise Diverged(f"update {self.iteration + 1} diverged: {fault}")


def _with_data(model: Graph, arrays: Mapping[str, Array]) -> Graph:
    changed = {name: replace(model.parameters[name], data=data) for name, data in arrays.items()}
    return replace(model, parameters={**model.parameters, **changed})


def _truth_for(head: Head, truth: Any) -> Any:
    if not isinstance(truth, Mapping):
        return truth
    require(head.name in truth, f"the truth has no entry {head.name!r}, only {list(truth)}")
    return truth[head.name]
