"""Drafts by voting on what followed the same context, checked only as far as they pay."""
