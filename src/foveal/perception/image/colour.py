"""From samples of any range and colour space to 8-bit sRGB."""

import io
import struct
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms

from foveal.perception.image.repair import PNG_START

OUTLIERS = 0.1  # the percentage of samples, such as hot pixels, that may lie beyond the range
REFERENCE_WHITE = 203  # nits, by ITU-R BT.2408
KNEE = 0.8  # of reference white: brighter HDR light is compressed into what is left
_SAMPLED = 1_000_000
_HEADER_BYTES = 2**16

# Code points of ITU-T H.273, which HEIF, AVIF and PNG files use in place of a profile.
_LINEAR, _PQ, _HLG = 8, 16, 18
_TO_SRGB_PRIMARIES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],  # BT.2020
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],  # Display P3
}


class CodePoints(NamedTuple):
    primaries: int
    transfer: int


def to_8_bits(samples: np.ndarray) -> np.ndarray:
    """The range is inferred: scanners put 12 bits into 16, and floats may end at 1, at 255 or anywhere."""
    if samples.dtype == np.uint8:
        return samples
    step = max(1, round((samples.size / _SAMPLED) ** 0.5))
    black, white = _range(samples[::step, ::step])
    if samples.dtype.kind == "u" and white == 65535 and samples.itemsize == 2:
        return (samples >> 8).astype(np.uint8)
    with np.errstate(over="ignore", invalid="ignore"):
        values = (samples.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(values, copy=False).clip(0, 255, out=values).round(out=values).astype(np.uint8)


def _range(samples: np.ndarray) -> tuple[float, float]:
    values = samples[np.isfinite(samples)].astype(np.float64)
    values = values[values > values.min(initial=0)]  # without the black ground, or a map's mark for "no data"
    if not len(values):
        return 0, 1
    low, median, peak = np.percentile(values, (OUTLIERS, 50, 100 - OUTLIERS)).tolist()
    if low < -0.25 * peak and low < peak:  # signed measurements, rather than a filter's undershoot
        return low, peak
    if samples.dtype.kind in "iu":
        return 0, next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if peak < 2**bits * 1.01), peak)
    if median <= 1:
        return 0, 1  # anything above is a highlight
    return 0, next((white for white in (255, 65535) if white / 4 < peak <= white * 1.25), peak)


def code_points(image: Image.Image, data: bytes) -> CodePoints | None:
    """Those that a file states, if they are not sRGB's."""
    stated, header = None, data[:_HEADER_BYTES]
    if header.startswith(PNG_START):
        header = header.partition(b"IDAT")[0]
        if (at := header.find(b"\0\0\0\x04cICP")) >= 0:
            stated = CodePoints(*header[at + 8 : at + 10])
    elif image.info.get("icc_profile"):
        return None
    elif profile := image.info.get("nclx_profile"):
        stated = CodePoints(profile["color_primaries"], profile["transfer_characteristics"])
    elif image.format == "AVIF" and (at := header.find(b"colrnclx")) >= 0:  # Pillow does not pass these on
        stated = CodePoints(*struct.unpack_from(">HH", header, at + 8))
    if stated and (stated.primaries in _TO_SRGB_PRIMARIES or stated.transfer in (_LINEAR, _PQ, _HLG)):
        return stated
    return None


def to_srgb(image: Image.Image, space: CodePoints | bytes | None) -> Image.Image:
    """`space` is a pair of code points or an ICC profile."""
    if isinstance(space, CodePoints):
        return _from_code_points(image.convert("RGB"), space)
    if isinstance(space, bytes) and (transform := _transform(space, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def _from_code_points(image: Image.Image, space: CodePoints) -> Image.Image:
    light = _to_light(np.arange(256) / 255, space.transfer).astype(np.float32)
    matrix = np.array(_TO_SRGB_PRIMARIES.get(space.primaries, np.eye(3)), np.float32)
    pixels = np.array(image)
    for rows in np.array_split(pixels, 1 + pixels.size // _SAMPLED):  # so that few floats are held at once
        linear = np.maximum(light[rows] @ matrix.T, 0)
        if space.transfer in (_PQ, _HLG):
            linear = np.where(linear > KNEE, KNEE + (1 - KNEE) * np.tanh((linear - KNEE) / (1 - KNEE)), linear)
        encoded = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
        rows[:] = (255 * np.minimum(encoded, 1)).round()
    return Image.fromarray(pixels)


def _to_light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Linear light, in which white paper is 1. The curves are those of ITU-R BT.2100 and of sRGB."""
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        nits = 10_000 * (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        return nits / REFERENCE_WHITE
    if transfer == _HLG:  # its system gamma is 1 on a screen of ordinary brightness, and white is at a signal of 0.75
        scene = np.where(signal > 0.5, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12, signal**2 / 3)
        return scene / 0.26496256
    if transfer == _LINEAR:
        return signal
    return np.where(signal > 0.04045, ((signal + 0.055) / 1.055) ** 2.4, signal / 12.92)


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where there is nothing to do, or the profile is damaged or for other channels: viewers ignore those."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and (source.profile.profile_description or "").startswith("sRGB"):
            return None
        srgb = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    except (OSError, ImageCms.PyCMSError):
        return None
