"""Models that answer questions about an image."""
