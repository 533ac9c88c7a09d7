"""The work itself, which only the worker's processes do. These modules import torch."""
