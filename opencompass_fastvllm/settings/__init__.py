"""The user's arguments, checked and typed."""
