"""What an attack is aimed at: a classifier together with its whole preprocessing."""
