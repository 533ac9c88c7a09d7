"""A report as the text of a file. In each format, whatever users named stays text."""
