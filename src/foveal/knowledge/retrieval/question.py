"""Taking an English question apart: which entity it is about, and the clauses that lead from there to the answer.

"Who owns the maker of the car on the left?" is about the left entity. One parse has the clauses "the maker of _" and
"Who owns _". The rules propose several parses, and the facts or articles decide among them.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, takewhile

from foveal.data.rows import Named
from foveal.knowledge.positions import ORDINALS, SIDES, along, places
from foveal.knowledge.retrieval.senses import VAGUE, Meanings, meanings
from foveal.text.lexicon import ASKING, BEING, DETERMINERS, FUNCTION_WORDS, HELPING, PREPOSITIONS, word_set
from foveal.text.words import folded, singular, words

SLOT = "_"
MAX_HOPS = 3
MAX_PARSES = 60
Tokens = tuple[str, ...]

_TOKEN = re.compile(r"'s\b|[^\W_]+(?:[-.&'](?!s\b)[^\W_]+)*[+#]*")
_POLITE = re.compile(r"^(please )?((can|could|would|do) you (please )?)?(tell me|know|say|name|give me)\b", re.I)
_IN_PICTURE = re.compile(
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
_RELATIVES = word_set("that which who whom whose where")
_PARTICIPLES = word_set(
    "born made built written known shown sold found held set kept grown drawn sung spoken taken given bought run "
    "worn taught led won shot used died paid part worth"
)
_AFTER_NOUN = [(word,) for word in BEING | HELPING | _RELATIVES | {"of", "has", "have"}]
# What a question with no word of its own asks for, by its first words and its last: "Who is _ by?", "Where is _?".
_IMPLIED = {
    r"(who|is|was) .* by": "made",
    r"whose .*": "owner",
    r"where .* from": "origin",
    r"what .* for": "purpose",
    r"where .*": "located",
    r"when .*": "date",
    r"how much .*": "price",
}


def tokenize(question: str) -> Tokens:
    text = _POLITE.sub("what is", question.replace("\u2019", "'").strip())
    text = re.sub(r"\b(what|who|where|when|how|that|it)'s\b", r"\1 is", text, flags=re.IGNORECASE)
    text = re.sub(rf"^what is (?=({'|'.join(ASKING)})\b)", "", text)
    return tuple(_TOKEN.findall(re.sub(r"(?<=s)'(?= )", "'s", text)))


def _says(token: str) -> bool:
    return token != SLOT and token.lower() not in FUNCTION_WORDS


def _is_participle(token: str) -> bool:
    return token in _PARTICIPLES or (len(token) > 4 and token.endswith(("ed", "ly")))


@dataclass(frozen=True)
class Clause:
    """A question, or a phrase inside one, with a slot for the entity or for the answer to the clause before."""

    tokens: Tokens
    is_question: bool

    def asked(self, name: str) -> str:
        text = " ".join(name if token == SLOT else token for token in self.tokens).replace(" 's", "'s")
        return f"{text[0].upper()}{text[1:]}?" if self.is_question else f"What is {text}?"

    @cached_property
    def lower(self) -> Tokens:
        return tuple(token.lower() for token in self.tokens)

    @cached_property
    def ordered(self) -> Tokens:
        """With a leading preposition back after its verb: "of what is _ made" as "what is _ made of"."""
        first, *rest = self.lower
        return (*rest, first) if self.is_question and first in PREPOSITIONS else self.lower

    @cached_property
    def said(self) -> Tokens:
        """Its plain words, without the slot, and with the word that it implies."""
        text = re.sub(r"\bthe (full )?names? of\b", "", " ".join(self.ordered))
        said = tuple(word for word in words(text) if word not in VAGUE)
        implied = (word for pattern, word in _IMPLIED.items() if re.fullmatch(pattern, text))
        return (*said, *islice(implied, 1)) if FUNCTION_WORDS.issuperset(said) else said

    @cached_property
    def words(self) -> Meanings:
        """What a fact has to account for."""
        return meanings(self.said)

    @property
    def counts(self) -> bool:
        return self.lower[:2] == ("how", "many")

    @cached_property
    def kind(self) -> Tokens:
        """The words for what the answer is: "city" in "which city" and in "the city where"."""
        if self.lower[:2] == ("how", "long"):
            return ("long",)
        openers = ("what", "which", "many") if self.is_question else ("the", "a", "an")
        at = next((at for at, token in enumerate(self.lower[:3]) if token in openers), len(self.lower))
        run = tuple(takewhile(_says, self.lower[at + 1 : at + 3]))
        return run if self.lower[at + 3 : at + 4] in _AFTER_NOUN else run[:1]

    @cached_property
    def inner(self) -> list[tuple[int, int]]:
        """The spans that could be a phrase around the slot, such as "the maker of _" or "_'s maker"."""
        tokens, at = self.lower, self.lower.index(SLOT)
        owned = self._owned_ends(at)
        spans = [(at, end) for end in owned]
        for start in range(at - 1):
            if tokens[start] in ("the", "a", "an") or (start and tokens[start - 1 : start + 1] == ("of", "where")):
                spans += [(start, end) for end in self._ends(start, at, owned or [at + 1])]
        return [(start, end) for start, end in spans if end - start < len(tokens)]

    def _owned_ends(self, at: int) -> list[int]:
        if self.lower[at + 1 : at + 2] != ("'s",):
            return []
        run = [*takewhile(lambda token: _says(token) or token == "of", self.lower[at + 2 :])]
        end = at + 2 + len(run) - (run[-1:] == ["of"])
        # The last word may belong to the question: "Where was _'s son born?", "What is _'s town famous for?".
        is_verb = _is_participle(self.lower[end - 1]) or not HELPING.isdisjoint(self.lower[:at])
        shorter = is_verb or not PREPOSITIONS.isdisjoint(self.lower[end : end + 1])
        return [last for last in range(max(at + 3, end - 2 * shorter), end + 1) if self.lower[last - 1] != "of"]

    def _ends(self, start: int, at: int, nearest: list[int]) -> list[int]:
        """Where a phrase may end. One with a relative clause runs on, at least to its verb."""
        tokens = self.lower
        if _RELATIVES.isdisjoint(tokens[start:at]) and tokens[at - 1] in PREPOSITIONS:
            return nearest
        lacks_verb = tokens[at - 1] in _RELATIVES
        return [
            end
            for end in range(nearest[0] + lacks_verb, len(tokens) + 1)
            if tokens[end - 1] not in DETERMINERS | BEING | HELPING
            and not (self.is_question and start and tokens[end : end + 1] in (("is",), ("was",), ("are",), ("were",)))
        ]

    @cached_property
    def nesting(self) -> int:
        """How plainly the clause holds another, from 0 to 2: "of" or "'s" gives 1, a relative clause or two "'s" 2."""
        at = self.lower.index(SLOT)
        level = 2 * (self.lower[at + 1 : at + 4 : 2] == ("'s", "'s"))
        for start, end in self.inner:
            before, relative = self.lower[:start], not _RELATIVES.isdisjoint(self.lower[start:at])
            says_before = any(word in before for word in self.words if not (self.is_question and word in self.kind))
            says_after = any(word in self.lower[end:] for word in self.words)
            needs_verb = (self.is_question and not start) or not (HELPING | {"where", "when", "how"}).isdisjoint(before)
            if says_before or (says_after and (needs_verb or not relative)):
                level = max(level, 1 + relative)
        return level


def parses(clause: Clause, hops: int = MAX_HOPS) -> Iterator[tuple[Clause, ...]]:
    """Every way to read a clause as a chain, innermost first."""
    if clause.words and clause.nesting < 2:
        yield (clause,)
    if hops > 1:
        for start, end in clause.inner:
            phrase = Clause(clause.tokens[start:end], False)
            rest = Clause((*clause.tokens[:start], SLOT, *clause.tokens[end:]), clause.is_question)
            if phrase.words and phrase.nesting < 2:
                yield from ((phrase, *chain) for chain in parses(rest, hops - 1))


@dataclass(frozen=True)
class Mention:
    """A question with a slot in place of the words that point at some entities."""

    clause: Clause
    entities: tuple[Named, ...]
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


def mentions(tokens: Tokens, entities: Sequence[Named]) -> list[Mention]:
    """What the question may be about. A position or a name narrows the entities, perhaps to none."""
    marked = _IN_PICTURE.search(text := " ".join(tokens))
    if marked:
        # "the car in the picture" says the same as "this car".
        before = re.sub(rf"\bthe (?={_NOUN}+$)", "this ", text[: marked.start()] + " ", flags=re.IGNORECASE)
        tokens = (*before.split(), *text[marked.end() :].split())
    named = _by_name(tokens, entities)
    if found := (named and _beside(named, entities)) or _by_place(tokens, entities) or named:
        return [found]
    if slotted := _by_pointing(tokens):
        return [Mention(Clause(slotted, True), tuple(entities))]
    entities = tuple(entities)
    spans = [(at, _noun_end(tokens, at)) for at, token in enumerate(tokens) if token.lower() == "the"][:4]
    things = [span for span in spans if _may_be_entity(tokens, *span)]
    guesses = [(_slot(tokens, start, end), tokens[start + 1 : end]) for start, end in things]
    # "Who is the architect?" asks for the architect of something, and so does the bare "Architect?".
    guesses += [(_owned(tokens, *span), ()) for span in spans] or [((*tokens, "of", SLOT), ())]
    return [Mention(Clause(guess, True), entities, guessed=True, noun=noun) for guess, noun in guesses]


def _may_be_entity(tokens: Tokens, start: int, end: int) -> bool:
    """Not "the cause" in "the cause of death", nor the event in "When was the fire?"."""
    if end == len(tokens):
        return tokens[0].lower() != "when" or start != 2
    return tokens[end] != "of" or end + 1 == len(tokens)


def _owned(tokens: Tokens, start: int, end: int) -> Tokens:
    """With the noun phrase of a span as the slot's: "the maker of _", or before an "'s", "_'s maker"."""
    if tokens[end : end + 1] == ("'s",):
        return (*tokens[:start], SLOT, "'s", *tokens[start + 1 :])
    if tokens[end : end + 1] == ("of",) and any(map(_says, tokens[end + 1 : end + 2])):  # "the cause of death"
        end += 2
    return (*tokens[:end], "of", SLOT, *tokens[end:])


def _slot(tokens: Tokens, start: int, end: int) -> Tokens:
    return (*tokens[:start], SLOT, *tokens[end:])


def _by_name(tokens: Tokens, entities: Sequence[Named]) -> Mention | None:
    spans = [(span, entity) for entity in entities if (span := find_name(tokens, entity.name))]
    for entity in entities if not spans else ():  # by first or last name alone
        parts = [part for part in entity.name.split() if part.istitle() and _says(part)]
        spans += [(span, entity) for part in parts if (span := find_name(tokens, part)) and span in capitalised(tokens)]
    if not spans:
        return None
    start, end = first = min((span for span, _ in spans), key=lambda span: (span[0], -span[1]))
    start -= start > 0 and tokens[start - 1].lower() in ("the", "this", "these", "a", "an")
    return Mention(Clause(_slot(tokens, start, end), True), tuple(entity for span, entity in spans if span == first))


def _replaced(match: re.Match[str]) -> Clause:
    return Clause((*match.string[: match.start()].split(), SLOT, *match.string[match.end() :].split()), True)


def _beside(named: Mention, entities: Sequence[Named]) -> Mention | None:
    if not (match := _BESIDE.search(" ".join(named.clause.tokens))):
        return None
    row = sorted((entity for entity in entities if entity.box), key=lambda entity: along(entity, "left"))
    offsets = {"left": [-1], "right": [1]}.get((match[1] or "").lower(), [-1, 1])
    wanted = [row.index(entity) + offset for entity in named.entities if entity in row for offset in offsets]
    return Mention(_replaced(match), tuple(row[at] for at in wanted if 0 <= at < len(row)), "beside")


def _by_place(tokens: Tokens, entities: Sequence[Named]) -> Mention | None:
    text = " ".join(tokens) + " "
    if not (match := next(filter(None, (pattern.search(text) for pattern in _PLACED)), None)):
        return None
    rank, side = match[1].lower(), match[2].lower()
    side = side if side in SIDES else "middle"
    if rank[:1].isdigit() and 0 < int(rank[:-2]) <= len(ORDINALS):
        rank = ORDINALS[int(rank[:-2]) - 1]
    entity = places(entities).get(side if rank in ("", "first") else f"{rank} from {side}")
    alone = tuple(entities) if len(entities) == 1 and rank in ("", "first") else ()
    return Mention(_replaced(match), (entity,) if entity else alone, side)


def _by_pointing(tokens: Tokens) -> Tokens | None:
    lower = [token.lower() for token in tokens]
    for pointers in ({"this", "these", "those"}, _PRONOUNS | _POSSESSIVES | {"that"}):
        for at, token in enumerate(lower):
            if token not in pointers or (token == "that" and at and (_says(lower[at - 1]) or lower[at - 1] == "one")):
                continue
            if token in _POSSESSIVES and any(map(_says, lower[at + 1 : at + 2])) and not _is_participle(lower[at + 1]):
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
    run = len([*takewhile(lambda token: _says(token) and not _is_participle(token), lower[at + 1 : at + 4])])
    following = lower[at + 1 + run] if at + 1 + run < len(lower) else ""
    previous = lower[at - 1] if at else ""
    in_relative = at > 2 and (previous in _RELATIVES or (_says(previous) and lower[at - 2] == "the"))
    has_verb = following in BEING | HELPING | {"has", "have", "had", "'s"} or _is_participle(following)
    if run and following in PREPOSITIONS and at + run + 2 == len(lower) and HELPING.isdisjoint(lower[:at]):
        return at + run  # "What is this tower famous for?"
    if run > 1 and (in_relative or not HELPING.isdisjoint(lower[:at])) and not has_verb:
        return at + 2
    if run == 1 and not has_verb and (in_relative or previous in HELPING):
        return at + 1
    return at + 1 + run
