"""Facts and articles: reading, indexing and retrieving them."""
