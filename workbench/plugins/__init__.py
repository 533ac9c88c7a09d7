"""The user's own victims and attacks, from Python files that the user has registered."""
