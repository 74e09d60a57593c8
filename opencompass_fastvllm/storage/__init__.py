"""Every stored path and format."""
