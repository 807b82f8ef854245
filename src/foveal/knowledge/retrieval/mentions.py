"""Which entity a question is about: one that it names, gives the position of, or points at with "this" or "her"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile

from foveal.data.rows import NamedEntity
from foveal.knowledge.positions import ORDINALS, SIDES, distance_from, positions
from foveal.knowledge.retrieval.question import RELATIVES, SLOT, Clause, Tokens, is_content
from foveal.text.lexicon import BEING, FUNCTION_WORDS, HELPING, PREPOSITIONS, word_set
from foveal.text.words import folded, singular

Span = tuple[int, int]
MAX_GUESSES = 4  # noun phrases that are tried as the entity, where no word points at it

IN_PICTURE = re.compile(
    r" (?:(?:(?:shown|seen|pictured) )?(?:in|on|of) (?:the|this) (?:picture|photo|photograph|image|scene)"
    r"|pictured|depicted|(?:shown )?here)\b",
    re.IGNORECASE,
)
_SIDE = r"(?:far |very )?(?P<side>left|right|top|bottom|middle|centre|center)(?:[- ]?most)?(?:[- ]hand)?(?: side)?"
_RANK = "(?P<rank>" + "|".join([*ORDINALS, r"\d+(?:st|nd|rd|th)"]) + ")"
_NOUN = rf"(?:(?!(?:{'|'.join(FUNCTION_WORDS - {'one'})})\b)[\w-]+ )"
_THE = rf"(?:\b(?:the|this|that) {_NOUN}{{1,3}}(?:(?:who|that|which) is )?)?"
_BESIDE = re.compile(rf"{_THE}(?:\b(?:to|on|at) the )?\b(?:(left|right) of|next to|beside) {SLOT}", re.IGNORECASE)
_POSITIONS = (
    rf"(?:{_THE}|\bthe )\b{_RANK} {_NOUN}{{0,2}}from (?:the )?{_SIDE}\b",  # the second car from the left
    rf"\bthe (?=\w+(?: one|-?most)\b){_SIDE} (?={_NOUN})[\w-]+",  # the left one, the leftmost car
    rf"{_THE}\b(?:on|to|at|in|furthest|farthest)(?: to)? the {_SIDE}\b(?! of)",  # the car on the left
    rf"\bthe {_SIDE} (?={_NOUN})[\w-]+",  # the left car
)
_DEMONSTRATIVES = word_set("this these those")
_PRONOUNS = word_set("he she it they him her them")
_POSSESSIVES = word_set("his her its their")
_AUXILIARIES = BEING | HELPING | word_set("has have had 's")
_PARTICIPLES = word_set(
    "born made built written known shown sold found held set kept grown drawn sung spoken taken given bought run "
    "worn taught led won shot used died paid part worth"
)


@dataclass(frozen=True)
class EntityMention:
    """A question with a slot in place of the words that point at some entities."""

    clause: Clause
    entities: tuple[NamedEntity, ...]
    side: str | None = None  # if it points by position
    guessed: bool = False  # no word plainly points at anything
    noun: Tokens = ()  # the words that a guess takes for the entity


def mentions(tokens: Tokens, entities: Sequence[NamedEntity]) -> list[EntityMention]:
    """What the question may be about. A position or a name narrows the entities, perhaps to none."""
    tokens = _without_picture(tokens)
    named = _by_name(tokens, entities)
    beside = _beside(named, entities) if named else None
    if mention := beside or _by_position(tokens, entities) or named:
        return [mention]
    if slotted := _by_pointing(tokens):
        return [EntityMention(Clause(slotted), tuple(entities))]
    return [EntityMention(Clause(guess), tuple(entities), guessed=True, noun=noun) for guess, noun in _guesses(tokens)]


def find_name(tokens: Tokens, name: str) -> Span | None:
    """The span of a name among the tokens."""
    wanted, keys = folded(name), [folded(token) for token in tokens]
    longest = wanted.count(" ") + 1
    for start in range(len(tokens)):
        for end in range(start + 1, min(len(tokens), start + longest) + 1):
            text = " ".join(keys[start:end])
            if wanted in (text, singular(text)):
                return start, end
    return None


def capitalised(tokens: Tokens) -> list[Span]:
    """The runs of words with a capital letter, other than the question's first."""
    if all(token.isupper() for token in tokens):
        return []
    runs = groupby(range(1, len(tokens)), lambda index: tokens[index][0].isupper() and tokens[index] != "I")
    indices = [list(run) for is_capitalised, run in runs if is_capitalised]
    return [(run[0], run[-1] + 1) for run in indices]


def _without_picture(tokens: Tokens) -> Tokens:
    """Rewrite "the car in the picture" as "this car"."""
    text = " ".join(tokens)
    if not (match := IN_PICTURE.search(text)):
        return tokens
    before = re.sub(rf"\bthe (?={_NOUN}+$)", "this ", text[: match.start()] + " ", flags=re.IGNORECASE)
    return (*before.split(), *text[match.end() :].split())


def _by_name(tokens: Tokens, entities: Sequence[NamedEntity]) -> EntityMention | None:
    spans = [(span, entity) for entity in entities if (span := find_name(tokens, entity.name))]
    if not spans:
        spans = [(span, entity) for entity in entities for span in _partial_names(tokens, entity.name)]
    if not spans:
        return None
    start, end = first = min((span for span, _ in spans), key=lambda span: (span[0], -span[1]))
    if start > 0 and tokens[start - 1].lower() in ("the", "this", "these", "a", "an"):
        start -= 1
    named = tuple(entity for span, entity in spans if span == first)
    return EntityMention(Clause(_with_slot(tokens, start, end)), named)


def _partial_names(tokens: Tokens, name: str) -> list[Span]:
    """Where a first or last name stands alone."""
    spans = [find_name(tokens, part) for part in name.split() if part.istitle() and is_content(part)]
    return [span for span in spans if span and span in capitalised(tokens)]


def _beside(named: EntityMention, entities: Sequence[NamedEntity]) -> EntityMention | None:
    if not (match := _BESIDE.search(" ".join(named.clause.tokens))):
        return None
    row = sorted((entity for entity in entities if entity.box), key=lambda entity: distance_from("left", entity))
    offsets = {"left": [-1], "right": [1]}.get((match[1] or "").lower(), [-1, 1])
    indices = [row.index(entity) + offset for entity in named.entities if entity in row for offset in offsets]
    neighbours = tuple(row[index] for index in indices if 0 <= index < len(row))
    return EntityMention(_clause_around(match), neighbours, "beside")


def _by_position(tokens: Tokens, entities: Sequence[NamedEntity]) -> EntityMention | None:
    text = " ".join(tokens) + " "
    matches = (re.search(pattern, text, re.IGNORECASE) for pattern in _POSITIONS)
    if not (match := next(filter(None, matches), None)):
        return None
    rank, side = match.groupdict().get("rank", "first").lower(), match["side"].lower()
    if side not in SIDES:
        side = "middle"
    if rank[0].isdigit() and 0 < int(rank[:-2]) <= len(ORDINALS):
        rank = ORDINALS[int(rank[:-2]) - 1]
    entity = positions(entities).get(side if rank == "first" else f"{rank} from {side}")
    if entity is None and len(entities) == 1 and rank == "first":
        entity = entities[0]
    return EntityMention(_clause_around(match), (entity,) if entity else (), side)


def _by_pointing(tokens: Tokens) -> Tokens | None:
    """The tokens with a slot for the first demonstrative's phrase, or else for the first pronoun."""
    lower = [token.lower() for token in tokens]
    for pointers in (_DEMONSTRATIVES, _PRONOUNS | _POSSESSIVES | {"that"}):
        for index, token in enumerate(lower):
            follows_noun = index > 0 and (is_content(lower[index - 1]) or lower[index - 1] == "one")
            if token not in pointers or (token == "that" and follows_noun):  # "the car that" points at nothing
                continue
            if token in _POSSESSIVES and index + 1 < len(lower) and _may_be_noun(lower[index + 1]):
                return (*tokens[:index], SLOT, "'s", *tokens[index + 1 :])
            return _with_slot(tokens, index, index + 1 if token in _PRONOUNS else _noun_end(tokens, index))
    return None


def _guesses(tokens: Tokens) -> list[tuple[Tokens, Tokens]]:
    """Where no word points: each way to put a slot in the tokens, with the noun that the slot replaces, if any."""
    articles = [index for index, token in enumerate(tokens) if token.lower() == "the"]
    spans = [(start, _noun_end(tokens, start)) for start in articles[:MAX_GUESSES]]
    if not spans:  # the bare "Architect?" asks for the architect of something
        return [((*tokens, "of", SLOT), ())]
    as_entity = [
        (_with_slot(tokens, start, end), tokens[start + 1 : end])
        for start, end in spans
        if _may_be_entity(tokens, start, end)
    ]
    return [*as_entity, *((_with_owner(tokens, start, end), ()) for start, end in spans)]


def _may_be_entity(tokens: Tokens, start: int, end: int) -> bool:
    """Not "the cause" in "the cause of death", nor the event in "When was the fire?"."""
    if end == len(tokens):
        return tokens[0].lower() != "when" or start != 2
    return tokens[end] != "of" or end + 1 == len(tokens)


def _with_owner(tokens: Tokens, start: int, end: int) -> Tokens:
    """Give a noun phrase the slot as its owner: "the maker of _", or before an "'s", "_'s maker"."""
    if tokens[end : end + 1] == ("'s",):
        return (*tokens[:start], SLOT, "'s", *tokens[start + 1 :])
    if end + 1 < len(tokens) and tokens[end] == "of" and is_content(tokens[end + 1]):  # "the cause of death"
        end += 2
    return (*tokens[:end], "of", SLOT, *tokens[end:])


def _with_slot(tokens: Tokens, start: int, end: int) -> Tokens:
    return (*tokens[:start], SLOT, *tokens[end:])


def _clause_around(match: re.Match[str]) -> Clause:
    """The matched text, with a slot in place of the match."""
    return Clause((*match.string[: match.start()].split(), SLOT, *match.string[match.end() :].split()))


def _noun_end(tokens: Tokens, start: int) -> int:
    """Where the noun phrase ends that a determiner starts. A verb must be left over where the sentence needs one."""
    lower = [token.lower() for token in tokens]
    if lower[start + 1 : start + 2] == ["one"]:
        return start + 2
    if lower[start + 1 : start + 3] in (["kind", "of"], ["type", "of"], ["sort", "of"]):
        return _noun_end((*tokens[:start], *tokens[start + 2 :]), start) + 2
    length = len(list(takewhile(_may_be_noun, lower[start + 1 : start + 4])))
    end = start + 1 + length
    previous, following = lower[start - 1] if start else "", lower[end] if end < len(lower) else ""
    in_relative = start > 2 and (previous in RELATIVES or (is_content(previous) and lower[start - 2] == "the"))
    after_helping = not HELPING.isdisjoint(lower[:start])
    verb_follows = following in _AUXILIARIES or _is_participle(following)
    if length > 1 and not verb_follows and start == 0:
        return start + 2  # "This country borders what?"
    if length and following in PREPOSITIONS and end + 1 == len(lower) and not after_helping:
        return end - 1  # "What is this tower famous for?"
    if length > 1 and not verb_follows and (in_relative or after_helping):
        return start + 2  # "Where did this man die?"
    if length == 1 and not verb_follows and (in_relative or previous in HELPING):
        return start + 1  # "What does this cost?"
    return end


def _may_be_noun(token: str) -> bool:
    return is_content(token) and not _is_participle(token)


def _is_participle(token: str) -> bool:
    return token in _PARTICIPLES or (len(token) > 4 and token.endswith(("ed", "ly")))
