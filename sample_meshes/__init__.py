"""Generated shapes to try meshwb on, in one folder for each class."""
