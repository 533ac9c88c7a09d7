"""Adversarial training, which fine-tunes a classifier against attacks and corruptions."""
