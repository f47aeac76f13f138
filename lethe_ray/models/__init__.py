"""Loading and saving timm, transformers and plain PyTorch classifiers, and the continual methods' networks."""
