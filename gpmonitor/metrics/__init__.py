"""Metric definitions, and scores of predictions as pure functions of arrays."""
