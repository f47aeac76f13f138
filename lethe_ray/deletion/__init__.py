"""`lethe-ray unlearn`: checks a deletion request, runs its search, and writes the model and the receipt."""
