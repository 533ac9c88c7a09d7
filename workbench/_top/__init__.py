"""meshwb measures how easily 3D classifiers are fooled."""
