"""Datasets in darknet's files or in folders: finding, checking, augmenting and loading them."""
