"""Find, read and rewrite OpenCompass configs."""
