"""Tables and figures of results, and their files. Only the drawing imports matplotlib."""
