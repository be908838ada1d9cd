"""Helpers that several built-in adapters share."""
