"""Metrics and attacks. They work on what a model has predicted, and train nothing."""
