"""Models that caption an image from its regions."""
