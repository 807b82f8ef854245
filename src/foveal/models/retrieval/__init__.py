"""Models that score an image against a sentence."""
