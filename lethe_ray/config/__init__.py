"""Turns a sweep file into typed settings and a checked plan. Nothing here imports torch."""
