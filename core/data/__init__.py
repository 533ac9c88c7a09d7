"""Mesh files, case lists and data sets."""
