"""A trained Faster R-CNN through the runtime, against torchvision's eager fp32 detector with the same weights."""

from pathlib import Path

import numpy as np
import torch
from timing import arguments, compare, photos, seconds
from torchvision.models.detection import FasterRCNN
from torchvision.ops import roi_align

from foveal.boxes import iou
from foveal.perception.image import read_image
from foveal.perception.pyramid import UncachedLook
from foveal.perception.trained import (
    MIN_SCORE,
    STRIDE,
    load_detector,
    run_digest,
    square_pixels,
)
from foveal.training.run import read_run


def torchvisions(model):
    """torchvision's whole detector around the run's layers. Their batch norms are already folded, which helps it."""
    config = model.config
    detector = FasterRCNN(
        model.backbone,
        min_size=config.side,
        max_size=config.side,
        rpn_anchor_generator=model.proposer.anchor_generator,
        rpn_head=model.proposer.head,
        rpn_pre_nms_top_n_test=config.candidates,
        rpn_post_nms_top_n_test=config.proposals,
        box_head=model.head,
        box_predictor=model.predictor,
        box_score_thresh=MIN_SCORE,
        box_nms_thresh=config.nms_iou,
    )
    # Its own pooling has no switch for the half-cell alignment that the run was trained with.
    detector.roi_heads.box_roi_pool.forward = lambda maps, boxes, _: roi_align(
        maps["0"], boxes, config.bins, 1 / STRIDE, sampling_ratio=2, aligned=True
    )

    @torch.inference_mode()
    def detect(image):
        return detector.eval()([torch.tensor(square_pixels(image.image, config.side)).permute(2, 0, 1) / 255])[0]

    return detect


def main():
    parser = arguments(__doc__, count=100)
    parser.add_argument("--run", type=Path, required=True, help="a faster-rcnn run with a ResNet")
    parser.add_argument("--ranks", type=int, nargs="*", default=[128], help="of the truncated SVD")
    options = parser.parse_args()
    images = [read_image(path) for path in photos(options.data, options.count)]
    model = read_run(options.run, "detect").load()

    def runtime(svd_rank):
        detector = load_detector(options.run, run_digest(options.run), "cpu", svd_rank)
        return lambda picture: detector.detect(UncachedLook(picture, dino=None))

    def each(detect):
        detect(images[0])
        return seconds(lambda: [detect(image) for image in images], repeats=3) / len(images)

    eager, ours = torchvisions(model), runtime(0)
    whole = each(ours)
    compare("Faster R-CNN, one image", "torchvision fp32", each(eager), whole)
    for rank in options.ranks:
        compare(f"Faster R-CNN with SVD of rank {rank}", "without SVD", whole, each(runtime(rank)))
    matched = []
    for image in images:
        theirs = eager(image)
        sure = theirs["boxes"][theirs["scores"] > 0.5].numpy() / model.config.side
        matched += list(iou(sure, ours(image).unit_boxes).max(axis=1, initial=0) > 0.8)
    print(f"{np.sum(matched)} of torchvision's {len(matched)} confident boxes are among Foveal's, at IoU 0.8")


if __name__ == "__main__":
    main()
