"""From records to tables, Pareto fronts, TensorBoard and HTML."""
