"""Finding the facts and passages that answer a question."""
