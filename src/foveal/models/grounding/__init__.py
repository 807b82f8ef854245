"""Models that find the box for a referring expression."""
