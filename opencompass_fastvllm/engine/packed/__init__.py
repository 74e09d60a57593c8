"""Linear layers whose bfloat16 weights are stored losslessly in 12 bits each."""
