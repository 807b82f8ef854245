"""The drivers behind the public functions: they choose a model and hand it to a task."""
