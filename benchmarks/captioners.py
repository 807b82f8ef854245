"""A trained captioner with beam 3 against the default captioner, on images that are already indexed."""

from pathlib import Path

from timing import arguments, compare, empty_store, photos, seconds

import foveal

WARM_UP = 4


def main():
    parser = arguments(__doc__, count=48)
    parser.add_argument("--model", type=Path, required=True, help="a run of `foveal train fineformer`")
    options = parser.parse_args()
    first, images = photos(options.data, WARM_UP), photos(options.data, options.count, skip=WARM_UP)
    # The store starts empty, since the default captioner would answer from it for an image that it has met before.
    with empty_store():
        foveal.caption(first)
        foveal.caption(first + images, model=options.model)  # stores the scenes; a run's captions are never stored
        default = seconds(lambda: foveal.caption(images))
        trained = seconds(lambda: foveal.caption(images, model=options.model, beam=3), repeats=3)
    compare("A caption by a trained run", "default captioner", default / len(images), trained / len(images))


if __name__ == "__main__":
    main()
