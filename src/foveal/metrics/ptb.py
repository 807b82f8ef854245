"""Penn Treebank tokens as the COCO caption toolkit makes them, without Java.

The toolkit runs Stanford CoreNLP 3.4.1 in lower case and then drops punctuation. These rules follow what that
tokeniser does to the English of captions.
"""

import html
import re

_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|sen|rep|gov|gen|col|lt|sgt|capt|rev|st|ste|mt|ft|ave|blvd|rd|jr|sr|bros|inc|co|corp|ltd|dept"
    "|univ|assn|etc|vs|sq|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|mon|tue|tues|wed|thu|thurs|fri|calif|fla"
)
_LETTER = r"(?:[^\W\d_¼-¾²³¹]|[\u0300-\u036f])"
_ALNUM = r"(?:[^\W_¼-¾²³¹]|[\u0300-\u036f])"
_PART = rf"(?:[dol]'(?={_ALNUM}{{2}}))?{_ALNUM}+"
_CLITIC = r"'(?:s|m|d|re|ve|ll)(?![a-z])"

# Like the original lexer, the longest match wins. A rule with a group consumes only that group.
_RULES = [
    re.compile(rule, re.IGNORECASE)
    for rule in (
        r"https?://[^\s\"<>|()]+[^\s\"<>|.!?(){},-]",
        r"[a-z0-9][^\s\"<>|()]*@(?:[^\s\"<>|().]+\.)*[^\s\"<>|().,;:\[\]{}]+",
        r"</?[a-z][a-z0-9_:.-]*/?>",
        r"(can)not(?![a-z])|(gon|wan)na(?![a-z])|(got)ta(?![a-z])|(lem|gim)me(?![a-z])",
        r"([a-z]*[a-mo-z])n't",
        r"n't|('t)(?:is|was)(?![a-z])",
        _CLITIC,
        rf"{_PART}(?:[-_\u2010\u2011]{_PART})*",
        rf"{_LETTER}{_ALNUM}*(?:[.!?]{_LETTER}{_ALNUM}*)+",
        r"[a-z0-9][a-z0-9.,]*(?:-(?:[a-z](?:\.[a-z])+\.|[a-z0-9]+))+",
        r"[a-z0-9]+(?:-[a-z]+){0,2}(?:/[a-z0-9]+(?:-[a-z]+){0,2}){1,2}",
        r"(?-i:[A-Z]+(?:[+&][A-Z]+)+|[A-Z]*\$)",
        r"[-+]?(?:\d*(?:[.:,]\d+)+|\d+)",
        rf"(?:[a-z](?:\.[a-z])+|{_ABBREVIATIONS})\.",
        r"[a-z]\.(?! $| (?:a|an|the|it|he|she|they|there|this|these|in)$)",  # an initial, unless it ends a sentence
        r"(no\.|nos\.|fig\.)(?= ?\d)",
        rf"'n'?(?![a-z])|'em|'till?|'cause|'[2-9]0s|'\d\d(?!\S)|ol'|c'mon|[ldj]'|(y')(?={_LETTER})",
        rf"(?-i:[A-HJ-XZn]'{_LETTER}{{2,}}|{_LETTER}+[aeiouyAEIOUY]'[aeiouA-Z]{_LETTER}*)",
        rf"#{_LETTER}+|@[a-z_]\w*|c\+\+|[cf]#",
        r"(?-i:[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]](?![A-Za-z]))",
        r"[?!]+|\.{3,}|-+|\*+|#+|@+|_+|<<|>>",
        r"\S",
    )
]
_SIGNS = str.maketrans(
    {"\u2019": "'", "\u2018": "`", "\u00ad": None, "\u200b": " ", "\ufeff": " "}
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb\u2013\u2014\u2015\u2026", '"')
)
_RENAMED = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"£": "#", "€": "$", "¢": "cents", "¼": "1/4", "½": "1/2", "¾": "3/4"},
}
# Characters beyond the basic plane, such as emoji, are deleted by the original too.
_DROPPED = re.compile(r"""['"`.?!,:;]|-{1,4}|\.{3,}|[\x00-\x1f\x7f\ud800-\udfff\ufe0f\U00010000-\U0010ffff]""")
_ENTITY = re.compile(r"&(?:amp|lt|gt|quot|apos|nbsp);")
_LONGEST_TOKEN = 500  # keeps the time linear on text without spaces
_JOINED = frozenset({"cannot", "gonna", "wanna", "gotta", "lemme", "gimme"})


def _scan(chunk: str, following: str) -> list[str]:
    """The tokens of a text without spaces. Some rules look ahead into the `following` one."""
    tokens, start = [], 0
    text = f"{chunk} {following}"
    while start < len(chunk):
        matches = filter(None, (rule.match(text, start, start + _LONGEST_TOKEN) for rule in _RULES))
        match = max(matches, key=re.Match.end)
        token = match[match.lastindex or 0]
        start += len(token)
        if not _DROPPED.fullmatch(token):
            tokens.append(_RENAMED.get(token) or token.lower().replace("(", "-lrb-").replace(")", "-rrb-"))
    return tokens


def tokenize(text: str) -> list[str]:
    """Lower-case words without punctuation: "A man's dog, wet." gives a, man, 's, dog, wet."""
    chunks = _ENTITY.sub(lambda match: html.unescape(match[0]), text).translate(_SIGNS).split()
    tokens = []
    for index, chunk in enumerate(chunks, 1):
        word = chunk.lower()
        if word.isascii() and word.isalpha() and word not in _JOINED:
            tokens.append(word)
        elif word not in (".", ","):
            tokens += _scan(chunk, chunks[index] if index < len(chunks) else "")
    return tokens
