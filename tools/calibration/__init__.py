"""A module for each file in `assets/calibration`. Its `fit(data)` returns the dataclass, from training rows alone."""
