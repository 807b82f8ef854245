"""Loading, converting and running models: strictly, offline, and rightly on any CPU."""

import json
import mmap
import os
import platform
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import foveal
from foveal.perception import hub, networks, runtime
from foveal.perception.detector import class_names, input_size
from foveal.perception.extractor import RegionExtractor
from foveal.perception.image import read_image
from foveal.perception.pipeline import Pipeline
from foveal.scenes import l2_normalise

from support.synthetic import save_siglip, save_small_yolos

# Loaded by every Python process that a test starts, children included. It notes and blocks any use of the network.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto", "urllib.Request"):
        with open(os.environ["NETWORK_LOG"], "a") as log:
            print(event, arguments, file=log)
        raise OSError("there is no network")

sys.addaudithook(watch)
"""


@pytest.fixture
def offline(tmp_path):
    """Runs Python as a user would, with no opt-out of telemetry; gives the process and its network attempts."""
    (tmp_path / "watcher").mkdir()
    (tmp_path / "watcher" / "sitecustomize.py").write_text(WATCHER)
    log = tmp_path / "network.log"

    def run(*arguments, **variables):
        log.write_text("")
        kept = {key: value for key, value in os.environ.items() if key not in ("CI", "HF_HUB_OFFLINE", "DO_NOT_TRACK")}
        environment = (
            kept
            | {"PYTHONPATH": str(tmp_path / "watcher") + os.pathsep + kept["PYTHONPATH"], "NETWORK_LOG": str(log)}
            | variables
        )
        done = subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)
        return done, log.read_text()

    return run


@pytest.fixture(scope="module")
def small_siglip(tmp_path_factory):
    return save_siglip(tmp_path_factory.mktemp("siglip"))


def test_a_missing_model_without_a_network_is_explained(offline, photo_folder, tmp_path, home):
    done, attempts = offline("-m", "foveal", "index", photo_folder, HF_HUB_CACHE=str(tmp_path / "empty"))
    assert done.returncode == 2 and "foveal download" in done.stderr and "Traceback" not in done.stderr
    assert "huggingface.co" in attempts  # which also shows that the watcher sees attempts


@pytest.mark.weights
def test_other_models_convert_without_a_connection_and_are_never_mixed(
    offline, small_siglip, photo_folder, tmp_path, home, monkeypatch
):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    detector = save_small_yolos(tmp_path / "yolos")
    done, attempts = offline("-m", "foveal", "index", photo_folder, "--encoder", small_siglip, "--detector", detector)
    assert (done.stdout, attempts) == ("5 added, 0 unchanged, 0 missing, 0 failed\n", ""), done.stderr
    assert "Converting" in done.stderr

    hits = foveal.Library(photo_folder).search("forklift", min_score=0, explain=True)
    assert len(hits) == 5 and hits[0].explanation.detector_confidence is not None
    with pytest.raises(foveal.InputError, match=f"foveal index {photo_folder} --encoder {Pipeline.encoder}$"):
        foveal.Library(photo_folder, encoder=Pipeline.encoder).search("cat")


LOADED = """
import sys
from foveal.cli import main
try:
    main()
finally:
    heavy = {"torch", "transformers", "openvino", "numpy", "scipy"}
    print("loaded:", *sorted(heavy & sys.modules.keys()), file=sys.stderr)
"""


@pytest.mark.weights
def test_a_warm_run_opens_no_connection_and_loads_only_what_it_needs(offline, photo_folder, home):
    foveal.Library(photo_folder, device="cpu").update()
    for arguments, loaded in [
        (["--help"], "loaded:"),
        (["index", photo_folder], "loaded: numpy"),
        (["search", "cat", photo_folder, "--device", "cpu"], "loaded: numpy"),  # the word is in the shipped table
        (["search", "a tabby cat", photo_folder, "--device", "cpu"], "loaded: numpy openvino"),
    ]:
        done, attempts = offline("-c", LOADED, *arguments)
        assert (done.returncode, done.stderr.splitlines()[-1], attempts) == (0, loaded, "")


def test_damaged_weights_are_refused(small_siglip, photo_folder, tmp_path, home, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    folder = shutil.copytree(small_siglip, tmp_path / "damaged")
    weights = folder / "model.safetensors"
    tensors = load_file(weights)
    del tensors["vision_model.post_layernorm.weight"]
    save_file(tensors, weights, metadata={"format": "pt"})
    with pytest.raises(foveal.ModelError, match=r"1 tensors are missing, such as .*post_layernorm.weight"):
        foveal.Library(photo_folder, encoder=str(folder)).update(quick=True)
    assert foveal.status().folders == ()
    weights.write_bytes(weights.read_bytes()[:100_000])
    with pytest.raises(foveal.ModelError, match="damaged cannot be loaded"):
        networks.image_tower(hub.fetch(str(folder)))


def test_two_threads_that_load_one_model_share_the_mapping_that_is_kept(tmp_path, monkeypatch):
    (blob := tmp_path / "a.blob").write_bytes(b"weights")
    together, mapping = threading.Barrier(2, timeout=60), mmap.mmap
    monkeypatch.setattr(mmap, "mmap", lambda *given, **named: (together.wait(), mapping(*given, **named))[1])
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(runtime._mapped, [blob, blob])
    assert first is second


def test_a_fault_in_preloading_is_reported_by_the_call_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path))
    monkeypatch.setenv("FOVEAL_CORES", "all")
    monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)
    network = runtime.Network(runtime.Graph("tower", "builder", ()), "cpu")
    network.graph.folder.mkdir(parents=True)
    network.preload()
    with pytest.raises(foveal.InputError, match="FOVEAL_CORES must be"):
        network()


def test_the_wrong_kind_of_model_is_named(small_siglip, tmp_path):
    with pytest.raises(foveal.ModelError, match="not an object detector"):
        class_names(hub.fetch(str(small_siglip)))
    with pytest.raises(foveal.ModelError, match="is a yolos"):
        RegionExtractor(Pipeline().changed(encoder=str(save_small_yolos(tmp_path))), "cpu").prepare()


@pytest.mark.parametrize("size", [(640, 480), (4000, 3000), (1080, 1920), (1, 1), (20000, 20)])
def test_the_detectors_input_is_bounded(size):
    width, height = input_size(size)
    assert width % 32 == height % 32 == 0 and min(width, height) >= 96 and width * height < 340_000


@pytest.mark.weights
def test_the_detector_has_only_the_classes_it_learnt():
    names = class_names(hub.fetch(Pipeline.detector, Pipeline.detector_revision)).values()
    assert len(names) == 80 and "tie" in names and "hat" not in names


@pytest.fixture(scope="module")
def reference(samples):
    """The cup photo and a text, through stock transformers in fp32."""
    import torch
    from transformers import AutoProcessor, SiglipModel

    checkpoint = hub.fetch(Pipeline.encoder, Pipeline.encoder_revision)
    image = read_image(samples["coffee"]).image
    processor = AutoProcessor.from_pretrained(checkpoint.folder)
    inputs = processor(
        text=["ein café, 2 cups!"], images=[image], padding="max_length", max_length=64, return_tensors="pt"
    )
    with torch.no_grad():
        output = hub.load_pretrained(SiglipModel, checkpoint)(inputs["input_ids"], inputs["pixel_values"])
    return output.image_embeds[0].numpy(), output.text_embeds[0].numpy()


LOOK = """
import json, sys
from foveal.perception import runtime
if sys.argv[2] == "arm":
    runtime.cpu_kind = lambda: "other"
from foveal.perception.image import read_image
from foveal.perception.extractor import RegionExtractor
from foveal.perception.pipeline import Pipeline
extractor = RegionExtractor(Pipeline(), "cpu")
extractor.prepare()
[(scene, _)] = extractor.extract([read_image(sys.argv[1])])
text = extractor.text.encode(["Ein Café, 2 cups!"])[0]
found = [label for label, score in zip(scene.labels, scene.scores) if score > 0.9]
print(json.dumps([scene.vector.tolist(), text.tolist(), found]))
"""


@pytest.mark.weights
@pytest.mark.parametrize("kind", ["native", "AVX2", "arm"])
def test_the_converted_models_agree_with_transformers(offline, reference, samples, kind):
    """At the precision that each kind of CPU gets."""
    done, attempts = offline(
        "-c", LOOK, samples["coffee"], kind, **{"ONEDNN_MAX_CPU_ISA": kind} if kind == "AVX2" else {}
    )
    assert (done.returncode, attempts) == (0, ""), done.stderr
    image, text, found = json.loads(done.stdout)
    assert l2_normalise(np.array(image)) @ reference[0] > 0.995 and l2_normalise(np.array(text)) @ reference[1] > 0.995
    assert {"cup", "spoon"} <= set(found)


ON_AVX2 = """
import numpy as np
from foveal.perception import runtime
graph = runtime.Graph("sum", "support.synthetic:saturating_network", (), "int8")
sums = runtime.Network(graph, "cpu")(np.ones((1, 64, 8, 8), np.float32), np.ones((1, 8, 64), np.float32))
print(runtime.cpu_kind(), *(array.mean() for array in sums))
"""


@pytest.mark.skipif(not shutil.which("qemu-x86_64") or platform.machine() != "x86_64", reason="needs qemu-user")
def test_int8_sums_do_not_overflow_on_an_avx2_cpu(tmp_path):
    environment = os.environ | {"FOVEAL_CACHE": str(tmp_path)}
    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ON_AVX2]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("x86 "), done.stderr
    assert [*map(float, done.stdout.split()[1:])] == pytest.approx([64, 64], abs=1)  # they would saturate at 32


@pytest.mark.weights
def test_after_a_download_no_task_opens_a_connection(offline, samples, home):
    foveal.download("cpu")
    for task, *arguments in [("ground", "the cat"), ("caption",)]:
        done, attempts = offline("-m", "foveal", task, samples["chelsea"], *arguments, "--device", "cpu")
        assert (done.returncode, attempts) == (0, "") and "cat" in done.stdout and "Converting" not in done.stderr


@pytest.mark.parametrize("name", ["runs/mine", "mine", "./a/b", "~/a", "/a/b", "a/b/c", "runs/notes.txt"])
def test_a_mistyped_path_is_never_sent_to_the_hub(name, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "notes.txt").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "_download", lambda *_: pytest.fail("it was looked up"))
    with pytest.raises(foveal.ModelError, match=r"no such folder|is a file"):
        hub.fetch(name)
