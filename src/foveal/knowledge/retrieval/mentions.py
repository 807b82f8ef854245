"""Which entity a question is about: one that it names, gives the position of, or points at with "this" or "her"."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from foveal.data.rows import NamedEntity
from foveal.knowledge.positions import ORDINALS, SIDES, along, positions
from foveal.knowledge.retrieval.question import RELATIVES, SLOT, Clause, Tokens, is_content
from foveal.text.lexicon import BEING, FUNCTION_WORDS, HELPING, PREPOSITIONS, word_set
from foveal.text.words import folded, singular

IN_PICTURE = re.compile(
    r" (?:(?:(?:shown|seen|pictured) )?(?:in|on|of) (?:the|this) (?:picture|photo|photograph|image|scene)"
    r"|pictured|depicted|(?:shown )?here)\b",
    re.IGNORECASE,
)
_SIDE = r"(?:far |very )?(left|right|top|bottom|middle|centre|center)(?:[- ]?most)?(?:[- ]hand)?(?: side)?"
_RANK = "(" + "|".join([*ORDINALS, r"\d+(?:st|nd|rd|th)"]) + ")"
_NOUN = rf"(?:(?!(?:{'|'.join(FUNCTION_WORDS - {'one'})})\b)[\w-]+ )"
_THE = rf"(?:\b(?:the|this|that) {_NOUN}{{1,3}}(?:(?:who|that|which) is )?)?"
_BESIDE = re.compile(rf"{_THE}(?:\b(?:to|on|at) the )?\b(?:(left|right) of|next to|beside) {SLOT}", re.IGNORECASE)
_PLACED = (
    re.compile(rf"(?:{_THE}|\bthe )\b{_RANK} {_NOUN}{{0,2}}from (?:the )?{_SIDE}\b", re.IGNORECASE),
    re.compile(rf"\bthe ()(?=\w+(?: one|-?most)\b){_SIDE} (?={_NOUN})[\w-]+", re.IGNORECASE),
    re.compile(rf"{_THE}()\b(?:on|to|at|in|furthest|farthest)(?: to)? the {_SIDE}\b(?! of)", re.IGNORECASE),
    re.compile(rf"\bthe (){_SIDE} (?={_NOUN})[\w-]+", re.IGNORECASE),
)
_PRONOUNS = word_set("he she it they him her them")
_POSSESSIVES = word_set("his her its their")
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


def find_name(tokens: Tokens, name: str) -> tuple[int, int] | None:
    """The span of a name among the tokens."""
    wanted, keys = folded(name), [folded(token) for token in tokens]
    for start in range(len(tokens)):
        for end in range(start + 1, min(len(tokens), start + wanted.count(" ") + 1) + 1):
            if wanted in (said := " ".join(keys[start:end]), singular(said)):
                return start, end
    return None


def capitalised(tokens: Tokens) -> list[tuple[int, int]]:
    """The runs of words with a capital letter, other than the question's first."""
    marks = "".join("X" if at and token[0].isupper() and token != "I" else " " for at, token in enumerate(tokens))
    return [] if all(token.isupper() for token in tokens) else [run.span() for run in re.finditer("X+", marks)]


def mentions(tokens: Tokens, entities: Sequence[NamedEntity]) -> list[EntityMention]:
    """What the question may be about. A position or a name narrows the entities, perhaps to none."""
    marked = IN_PICTURE.search(text := " ".join(tokens))
    if marked:
        # "the car in the picture" says the same as "this car".
        before = re.sub(rf"\bthe (?={_NOUN}+$)", "this ", text[: marked.start()] + " ", flags=re.IGNORECASE)
        tokens = (*before.split(), *text[marked.end() :].split())
    named = _by_name(tokens, entities)
    if found := (named and _beside(named, entities)) or _by_position(tokens, entities) or named:
        return [found]
    if slotted := _by_pointing(tokens):
        return [EntityMention(Clause(slotted), tuple(entities))]
    entities = tuple(entities)
    spans = [(at, _noun_end(tokens, at)) for at, token in enumerate(tokens) if token.lower() == "the"][:4]
    things = [span for span in spans if _may_be_entity(tokens, *span)]
    guesses = [(_slot(tokens, start, end), tokens[start + 1 : end]) for start, end in things]
    # "Who is the architect?" asks for the architect of something, and so does the bare "Architect?".
    guesses += [(_owned(tokens, *span), ()) for span in spans] or [((*tokens, "of", SLOT), ())]
    return [EntityMention(Clause(guess), entities, guessed=True, noun=noun) for guess, noun in guesses]


def _may_be_entity(tokens: Tokens, start: int, end: int) -> bool:
    """Not "the cause" in "the cause of death", nor the event in "When was the fire?"."""
    if end == len(tokens):
        return tokens[0].lower() != "when" or start != 2
    return tokens[end] != "of" or end + 1 == len(tokens)


def _owned(tokens: Tokens, start: int, end: int) -> Tokens:
    """With the noun phrase of a span as the slot's: "the maker of _", or before an "'s", "_'s maker"."""
    if tokens[end : end + 1] == ("'s",):
        return (*tokens[:start], SLOT, "'s", *tokens[start + 1 :])
    if tokens[end : end + 1] == ("of",) and any(map(is_content, tokens[end + 1 : end + 2])):  # "the cause of death"
        end += 2
    return (*tokens[:end], "of", SLOT, *tokens[end:])


def _slot(tokens: Tokens, start: int, end: int) -> Tokens:
    return (*tokens[:start], SLOT, *tokens[end:])


def _by_name(tokens: Tokens, entities: Sequence[NamedEntity]) -> EntityMention | None:
    spans = [(span, entity) for entity in entities if (span := find_name(tokens, entity.name))]
    for entity in entities if not spans else ():  # by first or last name alone
        parts = [part for part in entity.name.split() if part.istitle() and is_content(part)]
        spans += [(span, entity) for part in parts if (span := find_name(tokens, part)) and span in capitalised(tokens)]
    if not spans:
        return None
    start, end = first = min((span for span, _ in spans), key=lambda span: (span[0], -span[1]))
    if start > 0 and tokens[start - 1].lower() in ("the", "this", "these", "a", "an"):
        start -= 1
    return EntityMention(Clause(_slot(tokens, start, end)), tuple(entity for span, entity in spans if span == first))


def _replaced(match: re.Match[str]) -> Clause:
    return Clause((*match.string[: match.start()].split(), SLOT, *match.string[match.end() :].split()))


def _beside(named: EntityMention, entities: Sequence[NamedEntity]) -> EntityMention | None:
    if not (match := _BESIDE.search(" ".join(named.clause.tokens))):
        return None
    row = sorted((entity for entity in entities if entity.box), key=lambda entity: along(entity, "left"))
    offsets = {"left": [-1], "right": [1]}.get((match[1] or "").lower(), [-1, 1])
    wanted = [row.index(entity) + offset for entity in named.entities if entity in row for offset in offsets]
    return EntityMention(_replaced(match), tuple(row[at] for at in wanted if 0 <= at < len(row)), "beside")


def _by_position(tokens: Tokens, entities: Sequence[NamedEntity]) -> EntityMention | None:
    text = " ".join(tokens) + " "
    if not (match := next(filter(None, (pattern.search(text) for pattern in _PLACED)), None)):
        return None
    rank, side = match[1].lower(), match[2].lower()
    side = side if side in SIDES else "middle"
    if rank[:1].isdigit() and 0 < int(rank[:-2]) <= len(ORDINALS):
        rank = ORDINALS[int(rank[:-2]) - 1]
    entity = positions(entities).get(side if rank in ("", "first") else f"{rank} from {side}")
    alone = tuple(entities) if len(entities) == 1 and rank in ("", "first") else ()
    return EntityMention(_replaced(match), (entity,) if entity else alone, side)


def _by_pointing(tokens: Tokens) -> Tokens | None:
    lower = [token.lower() for token in tokens]
    for pointers in ({"this", "these", "those"}, _PRONOUNS | _POSSESSIVES | {"that"}):
        for at, token in enumerate(lower):
            if token not in pointers or (
                token == "that" and at and (is_content(lower[at - 1]) or lower[at - 1] == "one")
            ):
                continue
            if (
                token in _POSSESSIVES
                and any(map(is_content, lower[at + 1 : at + 2]))
                and not _is_participle(lower[at + 1])
            ):
                return (*tokens[:at], SLOT, "'s", *tokens[at + 1 :])
            return _slot(tokens, at, at + 1 if token in _PRONOUNS else _noun_end(tokens, at))
    return None


def _noun_end(tokens: Tokens, at: int) -> int:
    """Where the noun phrase ends that a determiner starts. A verb must be left over where the sentence needs one."""
    lower = [token.lower() for token in tokens]
    if lower[at + 1 : at + 2] == ["one"]:
        return at + 2
    if lower[at + 1 : at + 3] in (["kind", "of"], ["type", "of"], ["sort", "of"]):
        return _noun_end((*tokens[:at], *tokens[at + 2 :]), at) + 2
    run = len([*takewhile(lambda token: is_content(token) and not _is_participle(token), lower[at + 1 : at + 4])])
    following = lower[at + 1 + run] if at + 1 + run < len(lower) else ""
    previous = lower[at - 1] if at else ""
    in_relative = at > 2 and (previous in RELATIVES or (is_content(previous) and lower[at - 2] == "the"))
    has_verb = following in BEING | HELPING | {"has", "have", "had", "'s"} or _is_participle(following)
    if run > 1 and at == 0 and not has_verb:
        return 2  # "This country borders what?"
    if run and following in PREPOSITIONS and at + run + 2 == len(lower) and HELPING.isdisjoint(lower[:at]):
        return at + run  # "What is this tower famous for?"
    if run > 1 and (in_relative or not HELPING.isdisjoint(lower[:at])) and not has_verb:
        return at + 2
    if run == 1 and not has_verb and (in_relative or previous in HELPING):
        return at + 1
    return at + 1 + run


def _is_participle(token: str) -> bool:
    return token in _PARTICIPLES or (len(token) > 4 and token.endswith(("ed", "ly")))
