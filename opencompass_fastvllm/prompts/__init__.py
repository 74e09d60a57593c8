"""From messages to tokens and images."""
