"""Turns chat messages into token ids and images."""
