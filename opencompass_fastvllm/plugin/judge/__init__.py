"""A model as the judge of the answers that the rules reject."""
