"""A function of the user's as the grader of each answer."""
