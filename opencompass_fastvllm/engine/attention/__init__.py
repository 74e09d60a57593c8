"""Attention that checks drafts quickly on cards that lack FlashAttention 3."""
