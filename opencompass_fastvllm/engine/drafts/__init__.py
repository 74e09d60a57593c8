"""Speculative decoding without a draft model: tokens that followed the same context vote."""
