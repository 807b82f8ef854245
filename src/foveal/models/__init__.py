"""One file per trainable architecture, with the layers they share."""
