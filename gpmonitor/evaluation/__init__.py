"""Computes the metrics of an adapter's models and trials. `alerts` evaluates the rules on them."""
