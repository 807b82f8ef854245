"""A stand-in for advertisements: python tools/captions_as_ads.py CAPTIONS REGIONS OUT.jsonl

Each photo's captions become its statements, and its region phrases its dense captions.
"""

import argparse

from foveal.data.read import read_rows
from foveal.data.rows import CaptionRow, RegionRow
from foveal.data.write import write_jsonl


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("captions", "regions", "out"):
        parser.add_argument(name)
    files = parser.parse_args()
    phrases = {row.image: [region.phrase for region in row.regions] for row in read_rows(files.regions, RegionRow)}
    rows = read_rows(files.captions, CaptionRow)
    write_jsonl(
        files.out,
        ({"image": row.image, "statements": row.captions, "dense_captions": phrases.get(row.image)} for row in rows),
    )


if __name__ == "__main__":
    main()
