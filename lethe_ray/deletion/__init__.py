"""A deletion request, from the command line or Python: its checks, its search, its model and its receipt."""
