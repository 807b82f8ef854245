"""Layers, masking, decoding and losses that any model may use."""
