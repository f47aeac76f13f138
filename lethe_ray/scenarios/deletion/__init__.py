"""A model that its owner has trained forgets listed files. There is no Retrain to judge it by."""
