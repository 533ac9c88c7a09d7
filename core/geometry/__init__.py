"""Meshes, batches of them, and what is measured on or done to a surface."""
