"""What a person touches, and what is remembered."""
