"""The compiled kernels that only training needs, each beside the function that makes its steps."""
