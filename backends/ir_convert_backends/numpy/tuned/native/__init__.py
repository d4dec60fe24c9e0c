"""How kernels are written, compiled and run. Nothing here knows about networks."""
