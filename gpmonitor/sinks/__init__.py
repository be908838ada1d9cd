"""Delivers the journal to MLflow and to notification URLs, from a child process."""
