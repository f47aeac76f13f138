"""The unlearning problems. Each has a spec, which needs no torch, and a scenario that trains and runs methods."""
