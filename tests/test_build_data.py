"""The script that builds the manual's DATA folder, on small files in the layouts of the official downloads."""

import json
import pickle
import runpy

from support.label_files import write
from support.manual import ROOT

TOOL = runpy.run_path(str(ROOT / "tools/build_data.py"))
IMAGES = [{"id": number, "file_name": f"{number:012}.jpg"} for number in (7, 9)]
INSTANCES = {
    "images": IMAGES,
    "categories": [{"id": 18, "name": "dog"}],
    "annotations": [{"id": 1, "image_id": 7, "category_id": 18, "bbox": [20.04, 10, 40, 40]}],
}
ASKED = {"question_id": 70, "image_id": 7, "question": "Who?"}
REFS = [
    {"ann_id": 1, "image_id": 7, "split": split, "sentences": [{"sent": f"{split} dog"}]}
    for split in ("train", "val", "testA", "testB")
]
DOWNLOADS = {
    "coco/val2017/000000000007.jpg": None,
    "coco/train2014/COCO_train2014_000000000009.jpg": None,
    "coco/annotations/instances_val2017.json": INSTANCES,
    "coco/annotations/captions_val2017.json": {
        "images": IMAGES,
        "annotations": [{"image_id": number, "caption": f"Dog {number}"} for number in (7, 9)],
    },
    "refcoco+/instances.json": INSTANCES,
    "refcoco+/refs(unc).p": pickle.dumps(REFS),
    "vqa/v2_OpenEnded_mscoco_val2014_questions.json": {"data_subtype": "val2014", "questions": [ASKED]},
    "vqa/v2_mscoco_val2014_annotations.json": {"annotations": [{"question_id": 70, "answers": [{"answer": "dog"}]}]},
    "aokvqa/aokvqa_v1p0_val.json": [ASKED | {"choices": ["a", "b"], "correct_choice_idx": 0, "direct_answers": ["a"]}],
    "sugar-crepe/data/add_obj.json": {"0": {"filename": "000000000007.jpg", "caption": "a", "negative_caption": "b"}},
    "Flicker8k_Dataset/55_ab12.jpg": None,
    "Flickr8k_text/Flickr8k.token.txt": "55_ab12.jpg#0\tA dog .\n56_cd34.jpg#0\tA cat .\n",
    "entities/Sentences/55.txt": "[/EN#1/animals A dog] runs .\n[/EN#1/animals a dog] sits .\n",
    "entities/Annotations/55.xml": "<annotation><size><width>400</width><height>200</height></size><object><name>1"
    "</name><bndbox><xmin>41</xmin><ymin>21</ymin><xmax>120</xmax><ymax>100</ymax></bndbox></object></annotation>",
}


def test_data_is_built_from_the_downloads(tmp_path, capsys):
    kinds = ("boxes", "captions", "expressions", "pairs", "questions", "knowledge-questions", "things")
    ids = {f"coco/{kind}.val": [7] for kind in kinds} | {"coco/photos": [7], "flickr8k/val": [55]}
    ids |= {"coco/captions-all.train": [9, 11], "coco/images.train": [9], "coco/pairs.train": [9]}
    TOOL["Builder"](write(tmp_path / "downloads", DOWNLOADS), out := tmp_path / "DATA", ids).build()

    def rows(name):
        return [json.loads(line) for line in (out / f"{name}.jsonl").read_text().splitlines()]

    photo, flickr, box = {"image": "photos/000000000007.jpg"}, {"image": "photos/55_ab12.jpg"}, [20, 10, 60, 50]
    assert rows("coco/boxes.val") == [photo | {"objects": [{"label": "dog", "box": box}]}]
    assert rows("coco/captions-all.train") == [{"image": "more/000000000009.jpg", "captions": ["Dog 9"]}]
    assert [row["expression"] for row in rows("coco/expressions.val")] == ["val dog", "testA dog", "testB dog"]
    assert rows("coco/pairs.val") == [photo | {"caption": "a", "negative": "b", "kind": "add_obj"}]
    assert rows("coco/questions.val") == [photo | {"question": "Who?", "answers": ["dog"]}]
    assert [row["correct"] for row in rows("coco/knowledge-questions.val")] == [0]
    assert rows("flickr8k/captions.val") == [flickr | {"captions": ["A dog ."]}]
    assert rows("flickr8k/regions.val") == [flickr | {"regions": [{"phrase": "a dog", "box": box, "type": "animals"}]}]
    assert rows("flickr8k/boxes.val") == [flickr | {"objects": [{"label": "animals", "box": box}]}]
    assert (out / "coco" / rows("coco/images.train")[0]["image"]).is_file()
    printed = capsys.readouterr().out
    assert "1 of its 2 images" in printed and "things.val.jsonl: left out" in printed and "train.jsonl: left" in printed


def test_no_image_is_in_both_a_train_and_a_val_file():
    ids = TOOL["read_ids"](TOOL["IDS"])
    train, val = (
        {(name[0], one) for name in ids if name.endswith(end) for one in ids[name]} for end in ("train", "val")
    )
    assert train.isdisjoint(val) and (len(ids["coco/photos"]), len(ids["flickr8k/train"])) == (691, 6000)
