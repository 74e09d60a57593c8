"""What stops one row from being graded."""


class Ungradable(Exception):
    """The message says why. The row is wrong, and the others go on."""
