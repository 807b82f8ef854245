"""Precomputed region features, as other tools save them."""

import base64

import numpy as np

WORDS = ["dog", "cat", "boat", "tree"]
LOOKS = np.random.default_rng(0).random((4, 3, 20)).astype("<f4") ** 4
BOXES = np.array([[0, 0, 50, 40], [10, 5, 90, 60], [5, 5, 20, 20]], "<f4")


def tsv_line(name, features, layout="plain"):
    boxes, values = (base64.b64encode(array.tobytes()) for array in (BOXES, features))
    boxes, values = (repr(cell) if layout == "wrapped" else cell.decode() for cell in (boxes, values))
    if layout == "lxmert":
        return "\t".join([f"COCO_val2014_{name:012}", "60", "100", "a", "b", "c", "d", "3", boxes, values])
    if layout == "quoted":
        return "\t".join(f'"{cell}"' for cell in tsv_line(name, features).split("\t"))
    return "\t".join([str(name), "100", "60", "3", boxes, values] + ["x"] * (layout == "vilbert"))
