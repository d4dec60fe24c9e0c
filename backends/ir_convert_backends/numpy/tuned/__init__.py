"""The default engine."""

from ir_convert_backends.numpy.engine import prepare

__all__ = ["prepare"]
