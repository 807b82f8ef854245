"""Indexing, from files on disk to stored rows, beside the same networks in fp32.

The baselines are ONNX Runtime and OpenVINO. ONEDNN_MAX_CPU_ISA=AVX2 plays a CPU without VNNI, for OpenVINO alone.
"""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image
from timing import CAPPED, arguments, compare, empty_store, in_fp32, photos, seconds

import foveal
from foveal.disk import cache_dir
from foveal.perception import ocr
from foveal.perception.detector import input_size
from foveal.perception.runtime.devices import cpu_streams
from foveal.store.features import get_feature_store

ONNX_BATCH = 8
PEAK_MEMORY = """
import re, sys, foveal
foveal.Library(sys.argv[1], device="cpu").update()
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def onnx_session(network, axes):
    """The same PyTorch module that Foveal converts, exported in fp32."""
    import onnxruntime
    import torch

    onnxruntime.disable_telemetry_events()
    path = cache_dir() / "benchmarks" / f"{network.graph.folder.name}.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        export = network.graph.build()
        example = (torch.tensor(export.example[0]),)
        torch.onnx.export(export.module, example, path, input_names=["x"], dynamic_axes={"x": axes}, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cpu_streams()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or one session would slow the other
    return onnxruntime.InferenceSession(path, options)


def onnx_times(paths, extractor):
    encoder = onnx_session(extractor.encoder.tower, {0: "batch"})
    detector = onnx_session(extractor.detector.network, {1: "height", 2: "width"})

    def run(paths, regions):
        for start in range(0, len(paths), ONNX_BATCH):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + ONNX_BATCH]]
            encoder.run(None, {"x": np.stack([extractor.encoder.pixels(image) for image in images])})
            for image in images if regions else ():
                detector.run(None, {"x": np.asarray(image.resize(input_size(image.size), Image.BILINEAR))[None]})

    run(paths[:2], True)
    return [seconds(lambda regions=regions: run(paths, regions)) / len(paths) for regions in (True, False)]


def openvino_times(paths, extractor):
    """With an image on each core, as Foveal runs them."""
    encoder, detector, streams = in_fp32(extractor.encoder.tower), in_fp32(extractor.detector.network), cpu_streams()

    def one(path, regions):
        image = Image.open(path).convert("RGB")
        encoder(extractor.encoder.pixels(image)[None], streams=streams)
        if regions:
            detector(extractor.detector.pixels(image)[None], streams=streams)

    def run(paths, regions):
        with ThreadPoolExecutor(streams) as pool:
            list(pool.map(one, paths, [regions] * len(paths)))

    run(paths[: 2 * streams], True)
    return [seconds(lambda regions=regions: run(paths, regions)) / len(paths) for regions in (True, False)]


def pipelines_time(paths, spec):
    from transformers import pipeline

    detect = pipeline("object-detection", spec.detector, revision=spec.detector_revision, device="cpu")
    encode = pipeline("zero-shot-image-classification", spec.encoder, revision=spec.encoder_revision, device="cpu")

    def run(paths):
        for path in paths:
            detect(str(path))
            # The pipeline's processor and image tower: encoding a label for each image would be unfair to it.
            encode.model.get_image_features(
                **encode.image_processor(Image.open(path).convert("RGB"), return_tensors="pt")
            )

    encode.model.requires_grad_(False)
    run(paths[:1])
    return seconds(lambda: run(paths)) / len(paths)


def copy(path, folder):
    shutil.copy(path, folder)


def enlarge(path, folder):
    """A 12-megapixel copy with sensor-like noise, so that it is as large on disk as a phone's photo."""
    image = Image.open(path).convert("RGB")
    pixels = np.asarray(image.resize((4000, 3000) if image.width >= image.height else (3000, 4000), Image.BICUBIC))
    noise = np.random.default_rng(0).integers(-6, 7, (*pixels.shape[:2], 1), np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(folder / path.name, quality=92)


def filled(scratch, paths, place):
    (scratch / "photos").mkdir()
    for path in paths:
        place(path, scratch / "photos")
    return scratch / "photos"


def foveal_time(paths, place=copy, quick=False):
    with empty_store() as scratch:
        library = foveal.Library(filled(scratch, paths, place), device="cpu")
        return seconds(lambda: library.update(quick=quick)) / len(paths)


def memory_and_size(paths):
    with empty_store() as scratch:
        peak = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, filled(scratch, paths, copy)])
        size = foveal.status().store_bytes / len(paths)
        print(f"{len(paths)} images: peak memory {int(peak) * 1024 / 1e9:.2f} GB, {size / 1e3:.1f} KB stored for each")


def main():
    parser = arguments(__doc__, count=48)
    parser.add_argument("--memory", action="store_true", help="in place of times, peak memory at count and 10x count")
    parser.add_argument("--all", action="store_true", help="also 12-megapixel photos, and the stock pipelines")
    options = parser.parse_args()
    ocr.available = lambda: False  # as without that extra; the baselines read no printed text either
    paths = photos(options.data, options.count)
    if options.memory:
        memory_and_size(paths)
        memory_and_size(photos(options.data, 10 * options.count))
        return
    foveal_time(photos(options.data, 8, skip=options.count))  # models are loaded before timing, on both sides
    full, quick = foveal_time(paths), foveal_time(paths, quick=True)
    extractor = get_feature_store("cpu").extractor
    baselines = {"OpenVINO fp32": openvino_times} | ({} if CAPPED else {"ONNX Runtime fp32": onnx_times})
    for name, baseline_times in baselines.items():
        baseline_full, baseline_quick = baseline_times(paths, extractor)
        compare("index --quick, per image", name, baseline_quick, quick)
        compare("index, per image", name, baseline_full, full)
    if options.all:
        large = foveal_time(paths, enlarge)
        print(f"index, 12 megapixels: {large * 1e3:.1f} ms, {large / full:.2f} times the cost")
        compare("index, per image", "transformers pipelines", pipelines_time(paths[:6], extractor.pipeline), full)


if __name__ == "__main__":
    main()
