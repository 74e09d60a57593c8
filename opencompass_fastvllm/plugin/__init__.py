"""What OpenCompass loads, calls or has patched."""
