"""The methods that make a trained model forget some of its images, with a file for each."""
