"""The training loop and inference, with mixed precision, compiling and data parallelism."""
