"""Specifications, the queue and the worker."""
