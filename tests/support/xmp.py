"""XMP packets as other programs write them."""


def packet(attributes="", body=""):
    return (
        '<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><!-- a remark -->'
        '<rdf:Description rdf:about="uuid:7" xmlns:dc="http://purl.org/dc/elements/1.1/" '
        f'xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Rating="4" xmp:Label="two&#10;lines" {attributes}>'
        f"<dc:subject><rdf:Bag><rdf:li>Köln</rdf:li></rdf:Bag></dc:subject>{body}"
        '</rdf:Description></rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    )


def description(**languages):
    items = "".join(f'<rdf:li xml:lang="{name.replace("_", "-")}">{text}</rdf:li>' for name, text in languages.items())
    return f"<dc:description><rdf:Alt>{items}</rdf:Alt></dc:description>"
