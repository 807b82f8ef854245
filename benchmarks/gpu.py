"""Indexing on a GPU, from JPEG files, beside batched fp16 transformers models fed by a DataLoader.

The models have their real sizes and random weights, and the JPEGs are 640 x 480 crops of the sample photos, so this
needs neither downloads nor data.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import compare, empty_store, seconds
from transformers import DetrForObjectDetection, DetrImageProcessor, SiglipImageProcessor, SiglipVisionModel

import foveal
from foveal.perception.runtime.devices import cpu_streams
from foveal.perception.samples import sample_photos

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.synthetic import save_public_architectures


def write_photos(folder, count, seed):
    folder.mkdir()
    random, photos = np.random.default_rng(seed), [Image.open(path).convert("RGB") for path in sample_photos()]
    for index in range(count):
        photo = photos[index % len(photos)]
        box = (*random.uniform(0, 60, 2), *(photo.size - random.uniform(0, 60, 2)))
        photo.resize((640, 480), Image.BILINEAR, box).save(folder / f"{index}.jpg", quality=92)
    return folder


def baseline(models, folder):
    encoder = SiglipVisionModel.from_pretrained(models["encoder"], dtype=torch.float16).cuda()
    detector = DetrForObjectDetection.from_pretrained(models["detector"], dtype=torch.float16).cuda()
    processors = SiglipImageProcessor(), DetrImageProcessor(size={"shortest_edge": 480, "longest_edge": 640})

    def collate(paths):
        images = [Image.open(path).convert("RGB") for path in paths]
        return [processor(images, return_tensors="pt")["pixel_values"].half() for processor in processors]

    @torch.inference_mode()
    def run(paths):
        loader = torch.utils.data.DataLoader(paths, 32, num_workers=cpu_streams(), collate_fn=collate, pin_memory=True)
        for for_encoder, for_detector in loader:
            encoder(for_encoder.cuda()).pooler_output.cpu()
            processors[1].post_process_object_detection(detector(for_detector.cuda()))

    paths = sorted(folder.iterdir())
    run(paths[:64])
    return seconds(lambda: run(paths)) / len(paths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2048)
    count = parser.parse_args().count
    with empty_store() as scratch:
        models = save_public_architectures(scratch)
        foveal.Library(write_photos(scratch / "warm", 512, 0), **models, device="cuda").update()
        library = foveal.Library(write_photos(scratch / "photos", count, 1), **models, device="cuda")
        ours = seconds(library.update) / count
        compare(
            f"index on {torch.cuda.get_device_name()}, per image",
            "transformers",
            baseline(models, library.folder),
            ours,
        )
        library.search("a dog")
        print(f"a query: {seconds(lambda: library.search('a dog'), 20) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
