"""A new image and phrase, against stock transformers; then a further phrase on the same image."""

import json
import statistics
from collections import defaultdict
from functools import partial

import torch
from PIL import Image
from timing import arguments, compare, empty_cache, empty_store, photos, seconds
from transformers import AutoImageProcessor, AutoModel, AutoModelForObjectDetection, AutoProcessor

import foveal
from foveal.perception.hub import fetch
from foveal.perception.pipeline import Pipeline

CONFIDENT = 0.7


def stock_grounder():
    """DETR with its own preprocessing, then SigLIP2 on the crop of each confident detection, in fp32."""
    detr, siglip = (
        fetch(Pipeline.detector, Pipeline.detector_revision),
        fetch(Pipeline.encoder, Pipeline.encoder_revision),
    )
    resize, detector = (
        AutoImageProcessor.from_pretrained(detr.folder),
        AutoModelForObjectDetection.from_pretrained(detr.folder),
    )
    processor, encoder = AutoProcessor.from_pretrained(siglip.folder), AutoModel.from_pretrained(siglip.folder)

    @torch.inference_mode()
    def ground(path, text):
        image = Image.open(path).convert("RGB")
        output = detector(**resize(image, return_tensors="pt"))
        [found] = resize.post_process_object_detection(output, CONFIDENT, [image.size[::-1]])
        boxes = found["boxes"].tolist() or [(0, 0, *image.size)]
        crops = [image.crop(box) for box in boxes]
        inputs = processor(text=[text], images=crops, padding="max_length", max_length=64, return_tensors="pt")
        return boxes[encoder(**inputs).logits_per_text.argmax()]

    return ground


def main():
    args = arguments(__doc__, count=10).parse_args()
    # Real expressions, though about other pictures: the time does not depend on whether the thing is there.
    by_image = defaultdict(list)
    for line in (args.data / "coco" / "expressions.val.jsonl").read_text().splitlines():
        row = json.loads(line)
        by_image[row["image"]].append(row["expression"])
    pairs = [(texts[0], texts[-1]) for texts in by_image.values() if texts[0] != texts[-1]]
    warm_up, *work = zip(photos(args.data, args.count + 1), pairs, strict=False)

    stock = stock_grounder()
    ours = partial(foveal.ground, min_score=0, device="cpu")
    with empty_store() as scratch:
        empty_cache(scratch)
        for ground in (stock, ours):
            ground(warm_up[0], warm_up[1][0])
        baseline = statistics.mean(seconds(partial(stock, path, texts[0])) for path, texts in work)
        times = [[seconds(partial(ours, path, text)) for text in texts] for path, texts in work]
    first, further = map(statistics.mean, zip(*times, strict=True))
    compare("A new image and phrase", "transformers", baseline, first)
    compare("A further phrase", "Foveal's first", first, further)


if __name__ == "__main__":
    main()
