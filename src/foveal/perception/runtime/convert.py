"""The child process of `runtime.prepare`: PyTorch modules in, cached OpenVINO models out."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from foveal.disk import PRIVATE_FILE, make_private, private_folder
from foveal.perception.runtime import Arrays, Export, Graph, Precision, import_without_telemetry, openvino
from foveal.perception.runtime.devices import CpuKind
from foveal.perception.runtime.int8 import quantise_linear_layers, quantise_rotated_layers


def convert_offline(graph: Graph, folder: Path, cpu: CpuKind) -> None:
    """For a child process only, since it switches the hub and OpenVINO's usage reports off for good."""
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    convert(graph, folder, cpu)


def convert(graph: Graph, folder: Path, cpu: CpuKind) -> None:
    """Write the converted network under a temporary name, then give it its own."""
    import torch

    private_folder(folder.parent)
    with FileLock(folder.with_suffix(".lock"), mode=PRIVATE_FILE):
        if folder.is_dir():
            return
        export = graph.build()
        with torch.no_grad():
            example = tuple(torch.tensor(array) for array in export.example)
            inputs = [
                (list(shape), array.dtype.type) for shape, array in zip(export.shapes, export.example, strict=True)
            ]
            model = openvino().convert_model(export.module.eval(), example_input=example, input=inputs)
        model = _quantise(model, export, graph.precision, cpu)
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        openvino().save_model(model, partial / "model.xml", compress_to_fp16=False)
        make_private(partial, *partial.iterdir())
        partial.rename(folder)


def _quantise(model: Any, export: Export, precision: Precision, cpu: CpuKind) -> Any:
    if precision == "float" or cpu == "other":  # int8 has been checked on x86 only
        return model
    if precision == "int8-weights":
        return _compress_weights(model, export.keep_float)
    vnni = cpu != "x86"
    if precision == "int8-rotated":
        quantise_rotated_layers(model, export.normalised, export.keep_float, vnni)
        return _compress_weights(model, export.keep_float, ["MatMul", "Convolution"])  # which leaves the embeddings
    assert export.calibration
    samples = list(export.calibration())
    if export.backbone:
        model = _quantise_backbone(model, export.backbone, samples, vnni)
    quantise_linear_layers(model, samples, export.keep_float, vnni)
    return model


def _compress_weights(model: Any, patterns: Sequence[str], types: Sequence[str] = ()) -> Any:
    """All but those of the operations whose names match the `patterns`, or that have the `types`."""
    nncf: Any = import_without_telemetry("nncf")
    scope = nncf.IgnoredScope(patterns=list(patterns), types=list(types), validate=False)
    return nncf.compress_weights(model, mode=nncf.CompressWeightsMode.INT8_SYM, ignored_scope=scope)


def _quantise_backbone(model: Any, name: str, samples: list[Arrays], vnni: bool) -> Any:
    nncf: Any = import_without_telemetry("nncf")
    return nncf.quantize(
        model,
        nncf.Dataset(samples),
        subset_size=len(samples),
        ignored_scope=nncf.IgnoredScope(patterns=[f"^(?!.*{name}).*"], validate=False),
        advanced_parameters=nncf.AdvancedQuantizationParameters(
            # Without VNNI, sums of int8 products saturate at 16 bits unless the weights keep to 7.
            overflow_fix=nncf.OverflowFix.DISABLE if vnni else nncf.OverflowFix.ENABLE,
            disable_bias_correction=True,
        ),
    )
