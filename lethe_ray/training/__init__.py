"""The one training loop, inference, and the cache of reference models."""
