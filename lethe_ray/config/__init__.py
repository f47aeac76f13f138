"""From a sweep file to typed settings and a checked plan. Nothing here imports torch."""
