"""What the physical world does to a shape before a victim sees it."""
