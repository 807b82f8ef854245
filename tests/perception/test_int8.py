"""The int8 scheme, on a feed-forward block with the outliers that real Transformers have."""

import platform

import numpy as np
import pytest

from foveal.perception.runtime import core, cpu_kind, devices, openvino
from foveal.perception.runtime.int8 import ops, quantise_linear_layers, quantise_rotated_layers

pytestmark = pytest.mark.skipif(cpu_kind() == "other", reason="int8 is used on x86 only")
WIDTH, HIDDEN = 64, 256
IN_FP32 = {"INFERENCE_PRECISION_HINT": "f32"}
KINDS = [False] if cpu_kind() == "x86" else [False, True]


def feed_forward(shape):
    random = np.random.default_rng(0)
    up, down = random.normal(size=(HIDDEN, WIDTH)) / 8, random.normal(size=(WIDTH, HIDDEN)) / 16
    up[:3] *= 500
    down[:, :3] /= 500
    tokens = ops.parameter(shape, np.float32)
    hidden = ops.gelu(ops.matmul(tokens, up.astype(np.float32), False, True, name="up"), "erf")
    return openvino().Model([ops.matmul(hidden, down.astype(np.float32), False, True, name="down")], [tokens])


def tokens(seed, shape=(1, 20, WIDTH)):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def quantised(shape, vnni, keep_float=()):
    model = feed_forward(shape)
    samples = [(tokens(seed, [20 if size < 0 else size for size in shape]),) for seed in range(4)]
    quantise_linear_layers(model, samples, keep_float, vnni)
    return model


def run(model, inputs):
    return core().compile_model(model, "CPU", IN_FP32)(inputs)[0]


@pytest.mark.parametrize("vnni", KINDS)
@pytest.mark.parametrize("shape", [(1, 20, WIDTH), (-1, -1, WIDTH), (-1, WIDTH)])
def test_each_token_stays_close_to_float_even_far_outside_the_calibration(shape, vnni):
    inputs = tokens(9, [7 if size < 0 else size for size in shape])
    inputs[..., 0, :] *= 100
    expected = run(feed_forward(shape), inputs)
    errors = np.linalg.norm(run(quantised(shape, vnni), inputs) - expected, axis=-1)
    assert errors.min() > 0 and (errors / np.linalg.norm(expected, axis=-1)).max() < 0.06


@pytest.mark.parametrize("vnni", KINDS)
def test_the_layers_run_in_int8_kernels_unless_they_are_kept(vnni):
    for keep_float, count in [((), 2), (["up"], 1)]:
        compiled = core().compile_model(quantised((1, 20, WIDTH), vnni, keep_float), "CPU", IN_FP32)
        kernels = [node.rt_info for node in compiled.get_runtime_model().get_ops()]
        layers = [info for info in kernels if info["layerType"].astype(str).startswith(("Conv", "FullyConnected"))]
        assert [info["runtimePrecision"].astype(str) for info in layers].count("u8") == count


@pytest.mark.parametrize("vnni", KINDS)
@pytest.mark.parametrize(("normalised", "scale"), [(["linear"], 1), ([], 1000)])
def test_a_rotated_layer_needs_no_samples_and_only_a_normalised_one_has_a_fixed_scale(normalised, scale, vnni):
    weight, inputs = tokens(0, (HIDDEN, WIDTH)), scale * tokens(1, (2, 7, WIDTH))
    source = ops.parameter((-1, -1, WIDTH), np.float32)
    model = openvino().Model([ops.matmul(source, weight, False, True, name="linear")], [source])
    quantise_rotated_layers(model, normalised, (), vnni)
    expected = inputs @ weight.T
    assert 1e-3 < np.linalg.norm(run(model, inputs) - expected) / np.linalg.norm(expected) < 0.02


@pytest.mark.parametrize(
    ("families", "cap", "kind"),
    [
        ("", "", "x86"),
        ("alder", "", "vnni"),
        ("icelake", "", "vnni"),
        ("icelake genoa", "", "bf16"),
        ("icelake genoa", "avx2", "x86"),
        ("icelake genoa", "AVX512_CORE_VNNI", "vnni"),
    ],
)
def test_the_kind_of_cpu_follows_its_instructions_and_their_cap(families, cap, kind, monkeypatch):
    capabilities = {name: name in families for name in ("alder", "icelake", "genoa")}
    monkeypatch.setattr("numkong.get_capabilities", lambda: capabilities)
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", cap)
    assert devices.cpu_kind.__wrapped__() == kind
