"""Time irconv beside other runtimes. Run `python -m tools.benchmark --help` in the repository."""
