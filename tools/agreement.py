"""Count the random nets on which irconv and an original framework agree."""

import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

from ir_convert import ModelError, ModelWarning
from ir_convert.comparing import TOLERANCE


def survey(
    disagreement: Callable[[int, Path], tuple[float, str]], count: int = 300, first: int = 0
) -> bool:
    """Print each seed that disagrees, then a count. Returns whether any did."""
    warnings.simplefilter("ignore", ModelWarning)
    failed, worst = 0, 0.0
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                gap, where = disagreement(seed, Path(folder))
            except ModelError as fault:
                gap, where = float("inf"), str(fault)
        worst = max(worst, gap)
        if gap > TOLERANCE:
            failed += 1
            print(f"seed {seed}: {gap:.1e} at {where}")
    print(f"{count - failed} of {count} nets agree; largest difference {worst:.1e}")
    return bool(failed)
