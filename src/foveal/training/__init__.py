"""The one training loop, its batching and its run folders."""
