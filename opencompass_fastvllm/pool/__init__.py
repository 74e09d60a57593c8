"""Which sample runs where, and when."""
