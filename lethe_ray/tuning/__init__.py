"""Decides what runs and what wins: the Optuna studies, the order of jobs, retries, fronts and winners."""
