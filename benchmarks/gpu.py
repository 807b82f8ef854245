"""Indexing on a GPU, from JPEG files, beside batched fp16 transformers models fed by a DataLoader.

The models have their real sizes and random weights, and the JPEGs are 640 x 480 crops of the sample photos, so this
needs neither downloads nor data. With --host it needs no GPU either, and gives the CPU time spent around the networks.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import compare, core_seconds, empty_store, seconds
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import DetrForObjectDetection, DetrImageProcessor, SiglipImageProcessor, SiglipVisionModel

import foveal
from foveal.perception.image import Picture
from foveal.perception.runtime.devices import cpu_streams
from foveal.perception.samples import sample_photos
from foveal.store.ingest import GPU_BATCH
from foveal.store.records import PackedScene

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.stand_in_networks import extractor_with_outputs
from support.synthetic import save_public_architectures


def write_photos(folder, count, seed):
    folder.mkdir()
    rng, photos = np.random.default_rng(seed), [Image.open(path).convert("RGB") for path in sample_photos()]
    for index in range(count):
        photo = photos[index % len(photos)]
        box = (*rng.uniform(0, 60, 2), *(photo.size - rng.uniform(0, 60, 2)))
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


class Replay(TorchDispatchMode):
    """Plays a device that computes in no time: once recorded, each tensor operation is dispatched but not done."""

    def __init__(self):
        super().__init__()
        self.results, self.recorded = [], None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if self.recorded:
            return next(self.recorded)
        self.results.append(operation(*args, **kwargs or {}))
        return self.results[-1]


def host_time():
    pictures = [Picture(Image.new("RGB", (640, 480), (seed,) * 3), (640, 480)) for seed in range(GPU_BATCH)]
    extractor, device = extractor_with_outputs(torch.asarray), Replay()

    def resize():
        return [
            model.pixels(picture.image) for picture in pictures for model in (extractor.encoder, extractor.detector)
        ]

    def extract():
        with torch.inference_mode(), device:
            [PackedScene.of(scene) for scene, _ in extractor.extract(pictures)]
        device.recorded = iter(device.results)

    def milliseconds(work):
        return 1e3 * core_seconds(work, 9) / len(pictures)

    extractor.extract(pictures)  # the stand-ins make their outputs once
    resizing, pixels = milliseconds(resize), resize()
    for model, arrays in (extractor.encoder, pixels[0::2]), (extractor.detector, pixels[1::2]):
        model.pixels = lambda image, arrays=arrays: arrays[image.getpixel((0, 0))[0]]
    print(f"host time per image: {resizing:.2f} ms to resize, and {milliseconds(extract):.2f} ms from there to a row")
    print(f"{len(device.results)} tensor operations for a batch of {len(pictures)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2048)
    parser.add_argument("--host", action="store_true")
    options = parser.parse_args()
    if options.host:
        return host_time()
    count = options.count
    with empty_store() as scratch:
        models = save_public_architectures(scratch)
        foveal.Library(write_photos(scratch / "warm", 512, 0), **models, device="cuda").update()
        library = foveal.Library(write_photos(scratch / "photos", count, 1), **models, device="cuda")
        ours = seconds(library.update) / count
        theirs = baseline(models, library.folder)
        compare(f"index on {torch.cuda.get_device_name()}, per image", "transformers", theirs, ours)
        library.search("a dog")
        print(f"a query: {seconds(lambda: library.search('a dog'), 20) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
