"""What stands between a drawn cloud and the network, to undo an attack."""
