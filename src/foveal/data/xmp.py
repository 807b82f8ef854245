"""Reading and setting the properties of an XMP packet. A property is named as `dc:description` is."""

from collections.abc import Sequence
from typing import Any

from lxml import etree

from foveal.errors import InputError

NAMESPACES = {
    "dc": "http://purl.org/dc/elements/1.1/",
    "digiKam": "http://www.digikam.org/ns/1.0/",
    "exif": "http://ns.adobe.com/exif/1.0/",
    "foveal": "urn:foveal:xmp/1.0/",
    "Iptc4xmpCore": "http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/",
    "Iptc4xmpExt": "http://iptc.org/std/Iptc4xmpExt/2008-02-29/",
    "lr": "http://ns.adobe.com/lightroom/1.0/",
    "MPReg": "http://ns.microsoft.com/photo/1.2/t/Region#",
    "mwg-rs": "http://www.metadataworkinggroup.com/schemas/regions/",
    "photoshop": "http://ns.adobe.com/photoshop/1.0/",
    "tiff": "http://ns.adobe.com/tiff/1.0/",
    "xmp": "http://ns.adobe.com/xap/1.0/",
}

_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_EMPTY_PACKET = (
    '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">\n'
    f' <rdf:RDF xmlns:rdf="{_RDF[1:-1]}">\n </rdf:RDF>\n</x:xmpmeta><?xpacket end="w"?>'
).encode()


def parse(data: bytes, source: object) -> Any:
    """The packet's rdf:RDF element. `source` is for errors."""
    try:
        root = etree.fromstring(data.lstrip(), etree.XMLParser(resolve_entities=False, no_network=True))
    except etree.XMLSyntaxError as error:
        raise InputError(f"{source}: not valid XMP: {error.msg}") from None
    rdf = next(root.iter(f"{_RDF}RDF"), None)
    if rdf is None or root.getroottree().docinfo.doctype:
        raise InputError(f"{source}: not valid XMP: it has {'no rdf:RDF element' if rdf is None else 'a DOCTYPE'}")
    return rdf


def empty() -> Any:
    return parse(_EMPTY_PACKET, "an empty packet")


def values(rdf: Any, name: str) -> list[str]:
    """A list's items, or a text's translations with the default first. Empty ones are left out."""
    # The standard form of a caption is a list of translations, but some programs write an attribute or bare text.
    texts = [block.get(_tag(name), "").strip() for block in rdf.iterfind("*")]
    for element in rdf.iterfind(f"*/{_tag(name)}"):
        items = sorted(element.iter(f"{_RDF}li"), key=lambda item: item.get(_LANGUAGE) != "x-default")
        texts += map(_text, items or [element])
    return list(filter(None, texts))


def first(rdf: Any, name: str) -> str | None:
    return next(iter(values(rdf, name)), None)


def nested(rdf: Any, name: str) -> list[str]:
    """The values of a field of any structure, such as the name of each face."""
    texts = [element.get(_tag(name), "").strip() for element in rdf.iter("*")]
    return list(filter(None, [*texts, *map(_text, rdf.iter(_tag(name)))]))


def set_bag(rdf: Any, name: str, items: Sequence[str]) -> None:
    """Set a property that is a list in no order."""
    _remove(rdf, name)
    bag = etree.SubElement(_add(rdf, name), f"{_RDF}Bag")
    for item in items:
        etree.SubElement(bag, f"{_RDF}li").text = item


def set_plain(rdf: Any, name: str, text: str | None) -> None:
    """Set a property that is one text. None removes it."""
    _remove(rdf, name)
    if text is not None:
        _add(rdf, name).text = text


def set_translated(rdf: Any, name: str, text: str | None) -> None:
    """Set a text's default language, and the item that repeats it. None removes those. Other translations stay."""
    choices = rdf.find(f"*/{_tag(name)}/{_RDF}Alt")
    _remove(rdf, name, keep=None if choices is None else choices.getparent())
    if choices is None:
        choices = etree.SubElement(_add(rdf, name), f"{_RDF}Alt")
    items = choices.findall(f"{_RDF}li")
    default = next((item for item in items if item.get(_LANGUAGE, "x-default") == "x-default"), None)
    if default is None:
        default = etree.SubElement(choices, f"{_RDF}li", {_LANGUAGE: "x-default"})
        choices.insert(0, default)
    old = _text(default)
    for item in {default, *(item for item in items if old and _text(item) == old)}:
        item.text = text
        if text is None:
            choices.remove(item)
    if not len(choices):
        _remove(rdf, name)


def _add(rdf: Any, name: str) -> Any:
    """A new, empty property, in the block that has its namespace or else in a new one."""
    prefix = name.partition(":")[0]
    block = next((block for block in rdf.iterfind("*") if NAMESPACES[prefix] in block.nsmap.values()), None)
    if block is None:
        about = next((block.get(f"{_RDF}about", "") for block in rdf.iterfind("*")), "")  # all blocks must agree
        block = etree.SubElement(rdf, f"{_RDF}Description", {f"{_RDF}about": about}, {prefix: NAMESPACES[prefix]})
        block.tail = "\n "
    return etree.SubElement(block, _tag(name))


def _remove(rdf: Any, name: str, keep: Any = None) -> None:
    for block in rdf.iterfind("*"):
        block.attrib.pop(_tag(name), None)
        for element in block.findall(_tag(name)):
            if element is not keep:
                block.remove(element)


def _tag(name: str) -> str:
    prefix, _, local = name.partition(":")
    return f"{{{NAMESPACES[prefix]}}}{local}"


def _text(element: Any) -> str:
    return "".join(element.itertext()).strip()
