"""The errors that Foveal raises on purpose. The command line prints them as one line and exits with 2."""

OUT_OF_MEMORY = "there is not enough memory for it"  # the cause of an ImageError


class FovealError(Exception):
    """Foveal cannot go on, for a reason that the message names."""


class InputError(FovealError, ValueError):
    """A file, folder, option or text from the user cannot be used."""


class ImageError(InputError):
    """One image cannot be read. Work on many images lists it and goes on."""

    def __init__(self, source: object, cause: str) -> None:
        super().__init__(source, cause)
        self.source = source
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class ConflictError(FovealError):
    """A change was meant for a version of an image's caption or reviews that has been replaced since."""


class ModelError(FovealError):
    """A model's weights are missing, damaged or made for another pipeline."""


def check_min_score(min_score: float) -> float:
    if not 0 <= min_score <= 1:
        raise InputError(f"the least score is a number from 0 to 1; got {min_score}")
    return min_score
