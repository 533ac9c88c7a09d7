"""The Python interface, which `import meshwb` offers."""
