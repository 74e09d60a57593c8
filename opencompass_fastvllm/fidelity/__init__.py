"""Statistics that test whether an engine samples from its model. They need no engine."""
