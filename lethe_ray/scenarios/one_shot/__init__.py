"""The one-shot scenario: a trained model, one forget set, and Retrain as the reference model."""
