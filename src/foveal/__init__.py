"""Search, point at and caption your own images, region by region, on your own machine."""
