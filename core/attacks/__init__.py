"""Attacks propose vertices; they never score themselves."""
