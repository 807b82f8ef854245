"""The HTTP API and the page: thin callers of the Python API."""
