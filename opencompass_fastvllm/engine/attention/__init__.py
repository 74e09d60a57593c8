"""An attention backend that verifies draft tokens quickly on GPUs without FlashAttention 3."""
