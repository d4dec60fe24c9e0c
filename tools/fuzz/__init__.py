"""Damage our own files at random: reading one must give a model or a ModelError."""
