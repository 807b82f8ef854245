"""ViLBERT, its pretraining tasks and its heads."""
