"""Look into a model: `inspect` it, `verify` it against another runtime, `view` it in a browser,
and learn from `op_support` and `obstacles` which formats can hold it.
"""

from ir_convert.diagnostics.inspecting import Inspection, inspect
from ir_convert.diagnostics.report import Verification
from ir_convert.diagnostics.support import obstacles, op_support
from ir_convert.diagnostics.verifying import verify
from ir_convert.diagnostics.viewer import view

__all__ = ["Inspection", "Verification", "inspect", "obstacles", "op_support", "verify", "view"]
