"""The 3D viewer, which runs in a process of its own."""
