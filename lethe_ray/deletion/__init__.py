"""A deletion request from end to end: its inputs, the run, the verdict and the receipt."""
