"""Converts the trials and models of a host to steps, evaluates them, and records them."""
