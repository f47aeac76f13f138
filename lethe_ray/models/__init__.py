"""timm classifiers: building, patch attention and export."""
