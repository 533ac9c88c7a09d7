"""The networks inside DUP-Net and IF-Defense: their layers, training and files."""
