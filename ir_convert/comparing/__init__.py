"""Compare another runtime's results with the engine's: the check behind `convert` and `verify`."""

from ir_convert.comparing.exports import FLOAT16_TOLERANCE, Comparison, compare_export
from ir_convert.comparing.measure import TOLERANCE, difference
from ir_convert.comparing.probes import seeded_inputs

__all__ = [
    "FLOAT16_TOLERANCE",
    "TOLERANCE",
    "Comparison",
    "compare_export",
    "difference",
    "seeded_inputs",
]
