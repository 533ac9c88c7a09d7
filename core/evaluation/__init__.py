"""The judge, its metrics and the statistics over many verdicts."""
