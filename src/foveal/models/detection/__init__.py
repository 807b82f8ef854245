"""Models that find objects or regions."""
