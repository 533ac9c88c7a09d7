"""Bare tables and figures, one to a file, to put into a paper."""
