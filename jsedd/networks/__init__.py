"""The transformer, and the only Flax imports."""
