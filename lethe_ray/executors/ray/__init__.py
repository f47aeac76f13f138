"""The executor for Ray Tune and Ray Train. No other package imports Ray."""
