"""Class-incremental unlearning: a sequence of tasks that learn classes and suppress them (Replay-To-Suppress)."""
