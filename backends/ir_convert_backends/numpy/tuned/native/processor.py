"""What the processor that Numba compiles for has to offer."""

import os

from numba.core.registry import cpu_target

TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
"""Triple, processor name and features. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES override them."""

_FEATURES = TARGET[2].split(",")
IS_X86 = TARGET[0].startswith("x86")
IS_ARM = TARGET[0].startswith(("aarch64", "arm64"))

LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
"""Floats in a vector."""
REGISTERS = 16 if IS_X86 and LANES < 16 else 32
"""How many vectors fit in registers."""
LINE = 16
"""Floats in a cache line."""
CACHE = 1 << 18 if LANES == 16 else 1 << 17
"""Floats that a core's own cache is taken to hold."""


def default_threads() -> int:
    """One for each core that this process may use, unless OMP_NUM_THREADS asks for fewer."""
    cores, asked = os.process_cpu_count() or 1, os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(asked)) if asked.isdecimal() and int(asked) else cores
