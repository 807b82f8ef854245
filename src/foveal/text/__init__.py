"""English text: tokens, word lists and vocabularies. Nothing here imports torch."""
