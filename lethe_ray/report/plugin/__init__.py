"""TensorBoard's `pareto` tab, and its reading of event files on S3. Nothing here imports torch or Ray."""
