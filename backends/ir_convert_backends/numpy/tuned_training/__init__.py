"""The default learner."""

from ir_convert_backends.numpy.learner import prepare

__all__ = ["prepare"]
