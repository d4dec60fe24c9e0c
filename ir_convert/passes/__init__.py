"""Graph passes. Each takes a graph and returns a new one."""
