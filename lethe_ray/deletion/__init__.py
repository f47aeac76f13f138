"""`lethe-ray unlearn` and `lethe_ray.unlearn`: checks a deletion request, runs its search, and writes the model and the receipt."""
