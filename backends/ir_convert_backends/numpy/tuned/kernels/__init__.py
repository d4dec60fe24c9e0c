"""The compiled kernels, each beside the function that turns a layer into steps of it."""
