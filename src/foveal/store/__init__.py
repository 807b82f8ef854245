"""What Foveal keeps on disk: files, scenes, the vector index and the cache."""
