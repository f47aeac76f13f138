"""Renders results: tables, HTML, TensorBoard and the terminal. It decides nothing."""
