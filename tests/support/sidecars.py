from foveal.data.sidecars import load_sidecar


def read_sidecar(path):
    """The words in each of a sidecar's caption fields that is not empty."""
    return load_sidecar(path).words
