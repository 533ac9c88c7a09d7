"""Each attack's settings and presets. Importing these does not import torch."""
