"""Image data: where it comes from, how it is split, and how it is batched on the device."""
