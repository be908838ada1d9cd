"""Rules, their life cycle and the verdict."""
