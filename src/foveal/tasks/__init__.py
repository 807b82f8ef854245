"""A package for each task. Its `__init__.py` has the public function, and reads as the task's algorithm."""
