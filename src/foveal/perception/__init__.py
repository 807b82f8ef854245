"""From pixels and text to vectors and boxes."""
