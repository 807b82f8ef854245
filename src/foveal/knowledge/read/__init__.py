"""Readers of the user's facts and articles."""
