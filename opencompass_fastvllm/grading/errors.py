"""The error that stops one row from being graded."""


class Ungradable(Exception):
    """A row cannot be graded, for the reason in the message. It counts as wrong."""
