"""Word queries on a generated archive: how often the right file comes first, and what its words cost to index.

Each of some COCO photos gets a phrase in one of the places where people keep words. Other photos have none.
"""

import json
import random
import shutil
import sys
import time
from collections import defaultdict
from itertools import cycle
from pathlib import Path
from xml.sax.saxutils import escape

from PIL import ExifTags, Image
from timing import arguments, empty_store, photos

import foveal
import foveal.tasks.indexed_folder
from foveal.perception import ocr

sys.path.append(str(Path(__file__).parents[1] / "tools"))
from printed_pictures import card, page, with_caption, with_sign

FIRST_NAMES = "Margaret John Zoë Rose Amir Bill Ingrid José Mei Tom Olga Kwame Grace Peter Anna Luca"
PHRASES = (
    "Okonkwo, Lindqvist, Müller, Baker, Fitzgerald, Nakamura, Smith, Dubois, Kowalski, Hunter, Petrov, Castellano, "
    "Whitby, Paris, Kraków, São Paulo, Lake District, Green Street, Zürich, Alaska, Nile, Reykjavík, Rome, Timbuktu, "
    "christening, graduation, invoice, retirement, honeymoon, eclipse, regatta, insurance, reunion, harvest, pension,"
    " golden jubilee, school trip, annual report, flood damage, first day, new house, summer fair, parish council, "
    "INV-20417, HMS Curlew, Lot 4471, B52, KX19 TRV, Route 66, Apollo 11, birthday, wedding, holiday, museum, funeral"
)
FILLER = [
    "We write further to our letter of last month,", "and enclose a copy for your own records.",
    "The members agreed that the matter should rest", "until the figures have been seen by all.",
    "Please reply to the address given above.", "A man will bring the table and the chairs by train.",
]  # fmt: skip
XMP = (
    '<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:{0}><rdf:Bag><rdf:li>{1}</rdf:li></rdf:Bag>'
    "</dc:{0}></rdf:Description></rdf:RDF></x:xmpmeta>"
)
PLACES = (
    "file name", "folder name", "XMP description", "EXIF description", "sidecar keyword", "Takeout", "set caption",
    "scanned page", "card", "sign in a photo", "caption on a print",
)  # fmt: skip


def put(place, words, source, path, rng):
    """Save a photo with these words in that place. Returns its path."""
    photo, exif, options = Image.open(source).convert("RGB"), Image.Exif(), {}
    sentence = rng.choice(["{}", "From the {} album", "{}, as it was then"]).format(words)
    if place == "file name":
        path = path.with_name(f"{words.replace(' ', rng.choice('_- '))}_{rng.randint(1, 9):02}.jpg")
    elif place == "folder name":
        path = path.parent / words / path.name
    elif place == "XMP description":
        options["xmp"] = XMP.format("description", escape(sentence)).encode()
    elif place == "EXIF description":
        exif[ExifTags.Base.ImageDescription] = sentence.encode()
    elif place == "sidecar keyword":
        path.with_suffix(".xmp").write_text(XMP.format("subject", escape(words)), encoding="utf-8")
    elif place == "Takeout":
        fields = {"description": sentence, "photoTakenTime": {"timestamp": "1000000000"}}
        path.with_suffix(".jpg.json").write_text(json.dumps(fields))
    elif place == "scanned page":
        photo = page(rng.sample([*FILLER, f"This concerns {words} in particular."], len(FILLER) + 1), rng)
    elif place == "card":
        photo = card(words, rng)
    elif place != "set caption":
        photo = (with_sign if place == "sign in a photo" else with_caption)(photo, words, rng)
    path.parent.mkdir(exist_ok=True)
    photo.save(path, quality=90, exif=exif, **options)
    if place == "set caption":
        foveal.set_caption(path, sentence)
    return path


def accuracy(folder, sources, seed):
    rng = random.Random(seed)
    names = [f"{first} {rng.choice(['Hale', 'Stone', 'Varga'])}" for first in FIRST_NAMES.split()]
    names += PHRASES.split(", ")
    phrases = rng.sample(names, min(len(names), len(sources) // 2))
    for number, source in enumerate(sources[len(phrases) :]):
        shutil.copy(source, folder / f"DSC{number:05}.jpg")
    queries = [
        (place, words, put(place, words, source, folder / f"IMG_{number:04}.jpg", rng))
        for number, (place, words, source) in enumerate(zip(cycle(PLACES), phrases, sources, strict=False))
    ]
    library, right = foveal.Library(folder, device="cpu"), defaultdict(list)
    library.update()
    for place, words, path in queries:
        hits = [library.search(words.lower(), 1, words=use) for use in (True, False)]
        for row in (place, "all"):
            right[row].append([bool(found) and found[0].path == path for found in hits])
        if not right[place][-1][0]:
            print(f"missed {words!r} ({place}): {hits[0]}")
    for place in (*PLACES, "all"):
        ours, baseline = (sum(row[column] for row in right[place]) for column in (0, 1))
        print(f"{place}: {ours} of {len(right[place])} first, and {baseline} by the pictures alone")


def indexing_cost(folder, sources):
    """The share of an index of plain photos that goes on words, in core time."""
    for source in sources:
        shutil.copy(source, folder)
    spent, work = [], foveal.tasks.indexed_folder.update_printed_text

    def timed(*arguments):
        start = time.process_time()
        work(*arguments)
        spent.append(time.process_time() - start)

    foveal.tasks.indexed_folder.update_printed_text, start = timed, time.process_time()
    foveal.Library(folder, device="cpu").update()
    rest = time.process_time() - start - spent[0]
    print(f"{len(sources)} photos: {rest:.1f} core-seconds, and {spent[0]:.1f} more for words ({spent[0] / rest:.1%})")


def main():
    parser = arguments(__doc__, count=160)
    parser.add_argument("--cost", action="store_true", help="time an index of plain photos instead")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not ocr.available():
        sys.exit(f"this needs the ocr extra: {ocr.INSTALL}")
    with empty_store() as scratch:
        (folder := scratch.resolve() / "archive").mkdir()
        sources = photos(options.data, options.count)
        if options.cost:
            indexing_cost(folder, sources)
        else:
            accuracy(folder, sources, options.seed)


if __name__ == "__main__":
    main()
