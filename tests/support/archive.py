"""Files that carry words and dates, as photo managers, scanners and word processors leave them."""

import struct
from xml.sax.saxutils import escape

from matplotlib import rc_context
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import ExifTags, Image

NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}


def packet(**properties):
    """XMP, from names such as dc_subject. A list becomes a bag."""
    body = ""
    for name, value in properties.items():
        items = "".join(f"<rdf:li>{escape(item)}</rdf:li>" for item in value)
        inner, tag = f"<rdf:Bag>{items}</rdf:Bag>" if isinstance(value, list) else escape(value), name.replace("_", ":")
        body += f"<{tag}>{inner}</{tag}>"
    spaces = " ".join(f'xmlns:{prefix}="{address}"' for prefix, address in NAMESPACES.items())
    rdf = f'<rdf:RDF {spaces}><rdf:Description rdf:about="">{body}</rdf:Description></rdf:RDF>'
    return f'<x:xmpmeta xmlns:x="adobe:ns:meta/">{rdf}</x:xmpmeta>'.encode()


def tagged(image, path, xmp=None, iptc=None, digest=None, **tags):
    """Save a JPEG with an XMP packet, IPTC fields of record 2 by their numbers, and EXIF tags by their names."""
    exif = Image.Exif()
    for name, value in tags.items():
        is_of_capture = name.startswith("DateTime") and name != "DateTime"
        (exif.get_ifd(ExifTags.IFD.Exif) if is_of_capture else exif)[ExifTags.Base[name]] = value
    records = b"".join(struct.pack(">BBBH", 0x1C, 2, key, len(text)) + text for key, text in (iptc or {}).items())
    resources = b"Photoshop 3.0\0" + _resource(0x0404, records) + (_resource(0x0425, digest) if digest else b"")
    extra = b"\xff\xed" + struct.pack(">H", len(resources) + 2) + resources if iptc else b""
    path.parent.mkdir(parents=True, exist_ok=True)
    image.convert("RGB").save(path, "JPEG", exif=exif, xmp=xmp, extra=extra)
    return path


def typed_pdf(path, pages, **metadata):
    """A PDF whose pages have these lines as text, and not as pixels."""
    with rc_context({"pdf.use14corefonts": True}), PdfPages(path, metadata=metadata) as document:
        for lines in pages:
            figure = Figure(figsize=(4, 3))
            for row, line in enumerate(lines):
                figure.text(0.05, 0.85 - 0.1 * row, line)
            document.savefig(figure)
    return path


def _resource(number, data):
    return b"8BIM" + struct.pack(">HHI", number, 0, len(data)) + data + b"\0" * (len(data) % 2)
