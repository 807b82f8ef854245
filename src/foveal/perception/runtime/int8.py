"""The int8 scheme of every Transformer: it rewrites the linear layers of an OpenVINO model.

- Each token is divided by its own peak before a layer and multiplied by it afterwards. So a fixed quantiser acts as a
  dynamic one, and no input is ever clipped, however unlike the calibration samples it is.
- Channels are first centred and balanced against the weights, as in SmoothQuant (Xiao et al. 2023).
- A few channels after an activation function can be a hundred times as large as the rest. They go round through a
  small float product, as in LLM.int8() (Dettmers et al. 2022).
- Without VNNI, OpenVINO has a fast int8 kernel only for convolutions, so each layer becomes a 1 x 1 convolution.

A network whose weights were rotated (see `vlm/rotation.py`) has no large channels, and needs only the first and last.

Axes: C input channels, O output channels. Only conversion imports this.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foveal.boxes import Floats
from foveal.perception.runtime import Arrays, core, import_without_telemetry, openvino

ops = import_without_telemetry("openvino.opset13")

LEVELS = 255  # an activation is a whole number from 0 to this
WEIGHT_LIMIT = 127
WEIGHT_LIMIT_WITHOUT_VNNI = 64  # there, the sum of two products must fit 16 bits
OUTLIER_CHANNELS = 32
OUTLIER_RATIO = 4  # they go round if the largest channel is this many times the largest of the rest
NORMALISED_PEAK = 4.0  # channels that were normalised and rotated are near a standard Gaussian, and seldom pass this
ACTIVATION_MINIMUM = {"Gelu": -0.171, "Relu": 0.0}


class ChannelStats(NamedTuple):
    """Of one input over the calibration samples."""

    low: Floats  # C
    high: Floats  # C
    mean: Floats  # C
    varies: bool  # between samples


@dataclass(frozen=True)
class InputScaling:
    """How the layers that share an input see it: `(input - offset) * gain`, divided by each token's peak."""

    offset: Floats  # C
    gain: Floats  # C: zero for the outliers
    mean: Floats  # C: of the input
    outliers: np.ndarray  # the indices of the channels that stay float
    signed: bool  # false after an activation function, whose results all lie above `offset`

    @property
    def zero_point(self) -> float:
        return LEVELS / 2 if self.signed else 0.0


def quantise_linear_layers(model: Any, samples: Iterable[Arrays], keep_float: Sequence[str], vnni: bool) -> None:
    """Change the model in place. Layers whose names match a pattern of `keep_float` are left alone."""
    layers_of = _linear_layers(model, keep_float)
    if not layers_of:
        return
    stats = _channel_stats(model, list(layers_of), samples)
    for layers, channels in zip(layers_of.values(), stats, strict=True):
        if not channels.varies:  # as in DETR's first decoder layer; OpenVINO works such layers out as it compiles
            continue
        source = layers[0].input_value(0)  # read again, since the layer before it may have been replaced
        scaling = _input_scaling(channels, np.concatenate([_weight(layer) for layer in layers]), source.node)
        levels, peak = _quantised_input(source, scaling)
        for layer in layers:
            layer.output(0).replace(_quantised_layer(source, levels, peak, _weight(layer), scaling, vnni).output(0))
    model.validate_nodes_and_infer_types()


def quantise_rotated_layers(model: Any, normalised: Sequence[str], keep_float: Sequence[str], vnni: bool) -> None:
    """The same with no samples. A layer that matches `normalised` follows an RMS norm, and so has a fixed scale."""
    zero_point = 128  # a whole number, so that the many channels near zero stay there
    lowest = -zero_point / (LEVELS - zero_point)
    for layers in _linear_layers(model, keep_float).values():
        source, fixed = layers[0].input_value(0), _matches(layers[0], normalised)
        limit, peak = (NORMALISED_PEAK, None) if fixed else (1.0, _peak(ops.abs(source)))
        scaled = source if fixed else ops.divide(source, peak)
        levels = ops.fake_quantize(scaled, *map(_constant, (lowest * limit, limit, 0, LEVELS)), LEVELS + 1)
        for layer in layers:
            integers, steps = _rounded(_weight(layer), vnni)
            product = _product(levels, integers, steps * limit, zero_point, vnni)
            layer.output(0).replace((product if fixed else ops.multiply(product, peak)).output(0))
    model.validate_nodes_and_infer_types()


def _matches(node: Any, patterns: Sequence[str]) -> bool:
    return any(re.match(pattern, node.friendly_name) for pattern in patterns)


def _linear_layers(model: Any, keep_float: Sequence[str]) -> dict[Any, list[Any]]:
    """The products with a weight matrix, by their input. Queries, keys and values share one."""
    layers_of = defaultdict(list)
    for node in model.get_ordered_ops():
        if node.get_type_name() != "MatMul" or _matches(node, keep_float):
            continue
        source, weight = node.input_values()
        is_weight = weight.node.get_type_name() == "Constant" and _rank(weight) == 2
        if is_weight and node.get_attributes() == {"transpose_a": False, "transpose_b": True}:
            layers_of[source].append(node)
    return layers_of


def _channel_stats(model: Any, sources: Sequence[Any], samples: Iterable[Arrays]) -> list[ChannelStats]:
    reductions = [
        reduce(source, np.arange(_rank(source) - 1))
        for source in sources
        for reduce in (ops.reduce_min, ops.reduce_max, ops.reduce_mean)
    ]
    probe = openvino().Model(reductions, model.get_parameters())
    compiled = core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    values = [np.stack(output) for output in zip(*(compiled(sample).to_tuple() for sample in samples), strict=True)]
    return [
        ChannelStats(low.min(axis=0), high.max(axis=0), mean.mean(axis=0), bool(np.ptp(mean, axis=0).any()))
        for low, high, mean in zip(values[0::3], values[1::3], values[2::3], strict=True)
    ]


def _input_scaling(stats: ChannelStats, weight: Floats, producer: Any) -> InputScaling:
    minimum = ACTIVATION_MINIMUM.get(producer.get_type_name())
    offset = stats.mean if minimum is None else np.full_like(stats.mean, minimum)
    extent = np.maximum(stats.high - offset, offset - stats.low)
    # A channel that was quiet in the samples may not be so in other inputs.
    extent = np.maximum(extent, max(np.median(extent), 1e-3))
    gain = np.sqrt(np.maximum(np.linalg.norm(weight, axis=0), 1e-6) / extent)

    outliers = np.zeros(0, np.int64)
    if minimum is not None and len(extent) > OUTLIER_CHANNELS:
        order = np.argsort(-extent)
        if extent[order[0]] > OUTLIER_RATIO * extent[order[OUTLIER_CHANNELS]]:
            outliers = order[:OUTLIER_CHANNELS]
    gain[outliers] = 0
    return InputScaling(offset, gain, stats.mean, outliers, signed=minimum is None)


def _quantised_input(source: Any, scaling: InputScaling) -> tuple[Any, Any]:
    """The input as whole numbers from 0 to LEVELS, and each token's peak."""
    scaled = ops.multiply(ops.subtract(source, _constant(scaling.offset)), _constant(scaling.gain))
    peak = _peak(ops.abs(scaled) if scaling.signed else scaled)
    limits = map(_constant, (-1 if scaling.signed else 0, 1, 0, LEVELS))
    return ops.fake_quantize(ops.divide(scaled, peak), *limits, LEVELS + 1), peak


def _peak(magnitudes: Any) -> Any:
    return ops.maximum(ops.reduce_max(magnitudes, np.array([-1]), keep_dims=True), _constant(1e-6))


def _quantised_layer(source: Any, levels: Any, peak: Any, weight: Floats, scaling: InputScaling, vnni: bool) -> Any:
    """What takes the place of `source @ weight.T`."""
    inliers = scaling.gain > 0
    balanced = np.divide(weight, scaling.gain, out=np.zeros_like(weight), where=inliers)
    integers, steps = _rounded(balanced, vnni)
    product = _product(levels, integers, steps, scaling.zero_point, vnni)
    # The bias makes the mean input's result exact, which takes the bulk of the weights' rounding error away.
    bias = weight @ (scaling.mean * inliers) - steps * (integers @ ((scaling.mean - scaling.offset) * scaling.gain))
    result = ops.add(ops.multiply(product, peak), _constant(bias))
    if len(scaling.outliers):
        outliers = ops.gather(source, scaling.outliers, -1)
        result = ops.add(result, ops.matmul(outliers, _constant(weight[:, scaling.outliers]), False, True))
    return result


def _rounded(weight: Floats, vnni: bool) -> tuple[np.ndarray, Floats]:
    """O x C whole numbers, and the step of each output channel."""
    steps = np.maximum(np.abs(weight).max(axis=1), 1e-12) / (WEIGHT_LIMIT if vnni else WEIGHT_LIMIT_WITHOUT_VNNI)
    return np.rint(weight / steps[:, None]).astype(np.int8), steps


def _product(levels: Any, integers: np.ndarray, steps: Floats, zero_point: float, vnni: bool) -> Any:
    """Of the weights and an input whose highest level stands for 1."""
    scales = steps / (LEVELS - zero_point)
    shift = -zero_point * scales * integers.sum(axis=1)
    return (_matrix_product if vnni else _convolution)(levels, integers, scales, shift)


def _matrix_product(levels: Any, integers: np.ndarray, scales: Floats, shift: Floats) -> Any:
    weight = ops.multiply(ops.convert(ops.constant(integers), "f32"), _constant(scales[:, None]))
    return ops.add(ops.matmul(levels, weight, False, True), _constant(shift))


def _convolution(levels: Any, integers: np.ndarray, scales: Floats, shift: Floats) -> Any:
    """The same as `_matrix_product`. With fixed shapes, OpenVINO needs no copy for either transposition."""
    added_axes = np.arange(4 - _rank(levels.output(0)))
    image = ops.transpose(ops.unsqueeze(levels, added_axes), np.array([0, 3, 1, 2]))
    kernel = ops.convert(ops.constant(integers[:, :, None, None]), "f32")
    kernel = ops.multiply(kernel, _constant(scales[:, None, None, None]))
    image = ops.convolution(image, kernel, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 0], dilations=[1, 1])
    image = ops.add(image, _constant(shift[None, :, None, None]))
    return ops.squeeze(ops.transpose(image, np.array([0, 2, 3, 1])), added_axes)


def _weight(layer: Any) -> Floats:
    """O x C."""
    return layer.input_value(1).node.get_data()


def _rank(output: Any) -> int:
    return output.get_partial_shape().rank.get_length()


def _constant(values: Any) -> Any:
    return ops.constant(np.asarray(values, np.float32))
