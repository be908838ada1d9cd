"""The journal, and all that is kept in it or read from it alone."""
