"""The check functions of the built-in rules."""
