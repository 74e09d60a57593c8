"""Linear layers whose bfloat16 weights are kept exactly, in 12 bits each."""
