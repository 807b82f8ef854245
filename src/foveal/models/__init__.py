"""The trainable architectures, by family. `registry` lists them, and `base` says what training asks of each."""
