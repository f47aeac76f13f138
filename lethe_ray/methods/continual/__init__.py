"""The methods that learn and suppress classes over a sequence of tasks, with a file for each."""
