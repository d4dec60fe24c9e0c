"""Mini-batches as a pure function of a seed and a position."""

from functools import lru_cache
from random import Random

import numpy as np
from numpy.typing import NDArray

from ir_convert.graph import Array
from ir_convert.shapes import check_size
from ir_convert.training.data.augment import ClassifierSamples, DetectorSamples
from ir_convert.training.data.dataset import Dataset
from ir_convert.training.data.recipe import ClassifierRecipe, DetectorRecipe
from ir_convert.training.settings import Settings


class Batches:
    """Mini-batch `position` is the same whenever, and in whichever process, it is made.

    So a resumed run needs no state but its position, and ranks can share out positions.
    """

    def __init__(
        self, dataset: Dataset, recipe: ClassifierRecipe | DetectorRecipe, settings: Settings
    ) -> None:
        self._recipe, self._count, self._settings = recipe, len(dataset), settings
        self._samples = (
            DetectorSamples(dataset, recipe)
            if isinstance(recipe, DetectorRecipe)
            else ClassifierSamples(dataset, recipe)
        )
        check_size((settings.mini_batch, recipe.shape[0], *recipe.largest_size))

    def __call__(self, position: int) -> tuple[Array, Array]:
        """The images and their truth."""
        recipe, settings = self._recipe, self._settings
        count, seed = settings.mini_batch, settings.seed
        size = recipe.size_at(position // settings.subdivisions, settings.max_batches, seed)
        images = np.empty((count, recipe.shape[0], *size), np.float32)
        truths = np.zeros((count, *self._samples.truth_shape), np.float32)
        random = Random(f"{seed} samples {position}")
        for number, (image, truth) in enumerate(zip(images, truths, strict=True)):
            epoch, place = divmod(position * count + number, self._count)
            index = int(_order(self._count, seed, epoch)[place])
            self._samples.draw(index, image, truth, random)
        return images, truths


@lru_cache(4)
def _order(count: int, seed: int, epoch: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, epoch]).permutation(count)
