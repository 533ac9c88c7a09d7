"""The user's own victims, attacks and defences, from Python files that the user has registered."""
