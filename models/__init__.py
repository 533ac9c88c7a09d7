"""Networks, their training, checkpoint import, shipped weights and cards."""
