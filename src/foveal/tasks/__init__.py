"""What Foveal does with scenes: search, ground and caption."""
