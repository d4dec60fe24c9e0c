"""The NumPy engine, and standalone NumPy source made from its kernels."""
