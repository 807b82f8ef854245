"""Boxes for every instance of a thing."""
