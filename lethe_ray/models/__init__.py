"""Loading and saving timm and transformers classifiers, and the continual methods' networks."""
