"""One question about one image, put to the facts and then to the articles."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice

from foveal.answers import Answer, Evidence
from foveal.boxes import to_box
from foveal.data.rows import Named
from foveal.data.source import brief
from foveal.knowledge.index.facts import Step
from foveal.knowledge.positions import SIDES
from foveal.knowledge.retrieval.articles import PASSAGES, ArticleReader, Need
from foveal.knowledge.retrieval.facts import MAX_VALUES, SAME_WORD, Chain, FactReasoner
from foveal.knowledge.retrieval.forms import NUMBER
from foveal.knowledge.retrieval.question import SLOT, Clause, Mention, Tokens, capitalised, mentions, parses
from foveal.perception.image import ImageSource, read_image
from foveal.store.features import get_feature_store
from foveal.text.lexicon import ASKING, BEING, FUNCTION_WORDS, HELPING, PEOPLE
from foveal.text.words import content_words, folded, holds, singular

NOTHING = "nothing supports an answer"
MAX_NAME_WORDS = 8
ARTICLE_PARSES = 4
SHOWN_RELATIONS = 12
SURE_LABEL = 0.7  # the detector's confidence from which a label counts as an entity
SEEN = 0.1  # the cosine of an article's title and the image, from which the image shows the article's subject
PICTURE = ("picture", "photo", "photograph", "image", "scene", "shown", "pictured", "object", "item", "thing")
BACKED, BACKED_IF_GUESSED = 0.35, 0.55  # the least likeness of each word of a question to a word of its sentence
CLOSE_CALL = 0.8  # of the best score; two entities that both reach it make a question ambiguous


class Inquiry:
    def __init__(
        self,
        facts: FactReasoner | None,
        articles: ArticleReader | None,
        device: str,
        image: ImageSource,
        tokens: Tokens,
        named: Sequence[Named],
    ) -> None:
        self.facts, self.articles, self.device = facts, articles, device
        self.image, self.tokens, self.named = image, tokens, named

    def answer(self) -> Answer:
        found = self._mentions()
        first, words = found[0], [token.lower() for token in self.tokens]
        if first.side and not first.entities:
            return _nothing("no named entity is at that place; give each one a box, as NAME:x1,y1,x2,y2")
        if self.named and _asks_name(first.clause) and not (first.guessed and PEOPLE.isdisjoint(words)):
            names = ", ".join(entity.name for entity in first.entities)
            return Answer.best_of([(names, 1.0)], map(_entity, first.entities))
        yes_or_no = words[0] in BEING | HELPING | {"has", "have"} and ASKING.isdisjoint(words[:2]) and "or" not in words
        if not {"not", "never"}.isdisjoint(words) or any(word.endswith("n't") for word in words):
            return _nothing("what is not so cannot be told from facts or articles")
        answer = self._stated(found, yes_or_no)
        if not yes_or_no:
            answer = (
                answer
                or self._from_facts(found)
                or self._counted(found)
                or self._from_articles(found)
                or self._from_picture(found)
            )
        return answer or _nothing(self._why(first.entities))

    def _mentions(self) -> list[Mention]:
        found = mentions(self.tokens, self.named)
        if found[0].guessed and not self._stated(found, False) and (name := self._name_in_question()):
            return mentions(self.tokens, [Named(name)])
        if not self.named:
            return mentions(self.tokens, self._labels)
        if len(self.named) == 1 and found[0].side in SIDES and not self._lies(self.named[0], found[0].side):
            return [replace(found[0], entities=())]
        return found

    def _name_in_question(self) -> str | None:
        """The longest name that the facts or titles know. Failing that, any capitalised words are taken for a name."""
        tokens, capital = self.tokens, capitalised(self.tokens)
        # With no entity to be about, a question may be about a plain noun, if the facts have it.
        plain = self.facts and not self.named and not capital
        ends = range(1, len(tokens) + 1)
        for start, end in sorted(combinations((0, *ends), 2), key=lambda span: span[0] - span[1]):
            name = " ".join(tokens[start:end])
            whole = [run for run in capital if start <= run[0] and run[1] <= end]
            if end - start > MAX_NAME_WORDS or not content_words(name) or not (whole or plain):
                continue
            for form in (name, singular(name)):
                if (self.facts and self.facts.index.find(form)) or (self.articles and self.articles.index.titled(form)):
                    return form
        return " ".join(tokens[slice(*capital[0])]) if capital else None

    @cached_property
    def _labels(self) -> list[Named]:
        """The kinds of thing that the detector is sure of, each at its best box."""
        scene, found = get_feature_store(self.device).scene(self.image), dict[str, Named]()
        for label, score, box in zip(scene.labels, scene.scores, scene.boxes, strict=True):
            if label and label != "person" and score >= SURE_LABEL:
                found.setdefault(label, Named(label, to_box(box)))
        return list(found.values())[:PASSAGES]

    def _lies(self, entity: Named, side: str) -> bool:
        """Whether a sole entity is not plainly in the other half of the image."""
        if entity.box is None:
            return True
        axis, sign = SIDES[side]
        centre = (entity.box[axis] + entity.box[axis + 2]) / 2 / read_image(self.image, 1).size_wh[axis]
        return sign * (centre - 0.5) < 0.1

    def _stated(self, found: Sequence[Mention], yes_or_no: bool) -> Answer | None:
        """Answer "Was he born in Paris?" or "Which of them was born in Paris?", which name a fact's other end."""
        if not self.facts:
            return None
        which = re.match(
            r"(who|which( (?!of )\w+)?)( of (them|these|those|the two)( people)?)? (?!of\b)",
            " ".join(self.tokens),
            re.I,
        )
        if yes_or_no:
            options = [(mention.clause, entity) for mention in found for entity in mention.entities]
        elif which and (which[3] or found[0].guessed):
            options = [(Clause((SLOT, *which.string[which.end() :].split()), True), entity) for entity in self.named]
        else:
            return None
        for clause, entity in options:
            if steps := self.facts.stated(clause, entity):
                return Answer.best_of([("yes" if yes_or_no else entity.name, 1.0)], [_entity(entity), _fact(steps[0])])
        return None

    def _from_facts(self, found: Sequence[Mention], counting: bool = False) -> Answer | None:
        if not self.facts or not (chains := self.facts.chains(found)) or not chains[0].holds:
            return None
        best = chains[0]
        for other in chains[1:]:
            apart = other.hops[0].step.start != best.hops[0].step.start and _end(other) != _end(best)
            if apart and other.score >= CLOSE_CALL * best.score and other.holds:
                shown = [item for chain in (best, other) for item in _evidence(chain)]
                if other.entity == best.entity:
                    return Answer.none(f"several entities are named {best.entity.name}; give its id or IRI", shown)
                names = f"{best.entity.name} or {other.entity.name}"
                return Answer.none(f"the question could be about {names}; name one, or say where it is", shown)
        group = best.hops[-1].group
        values, evidence = [step.reached for step in group], [*_evidence(best), *map(_fact, group[1:])]
        full = len(values) == MAX_VALUES
        if (counting or found[0].clause.counts) and not NUMBER.match(values[0]):
            values = [f"at least {len(values)}" if full else str(len(values))]
        note = f"only the first {MAX_VALUES} facts of this relation were read" if full else None
        return replace(Answer.best_of([(", ".join(values), best.score)], evidence), note=note)

    def _counted(self, found: Sequence[Mention]) -> Answer | None:
        """Where no fact gives the number, "how many children" is the length of the answer to "which children"."""
        if not found[0].clause.counts:
            return None
        listing = [replace(mention, clause=Clause(("Which", *mention.clause.tokens[2:]), True)) for mention in found]
        return self._from_facts(listing, counting=True)

    def _from_articles(self, found: Sequence[Mention]) -> Answer | None:
        """Follow a parse clause by clause. Each clause is put to the facts first, so that a chain may use both."""
        if not self.articles:
            return None
        for mention in found:
            if mention.guessed and not self.named:
                continue
            # A clause that seems to hold another is tried in parts first.
            order = sorted(parses(mention.clause), key=lambda parse: (sum(c.nesting for c in parse), len(parse)))
            for parse in islice(order, ARTICLE_PARSES if self.named else 1):
                answers = [answer for entity in mention.entities if (answer := self._follow(parse, entity))]
                answers.sort(key=lambda answer: -answer.score)
                if (
                    len({answer.text for answer in answers if answer.score >= CLOSE_CALL * answers[0].score}) > 1
                    and self.named
                ):
                    shown = [item for answer in answers for item in answer.evidence]
                    return Answer.none(
                        "the question could be about several entities; name one, or say where it is", shown
                    )
                if answers:
                    return answers[0]
        return None

    def _follow(self, parse: Sequence[Clause], entity: Named) -> Answer | None:
        assert self.articles
        name, score, evidence = entity.name, 1.0, [_entity(entity)]
        for clause in parse:
            chains = self.facts.chains([Mention(clause, (Named(name),))]) if self.facts and len(parse) > 1 else []
            if chains and chains[0].holds:
                name, score = _end(chains[0]), score * chains[0].score
                evidence += _evidence(chains[0])[1:]
                continue
            name = re.sub(r"^(the|an?) ", "", name)
            need = self._need(clause, name)
            passages = self.articles.about(name, [*clause.words])
            if not need or not (findings := self.articles.read(clause, clause.asked(name), passages, need)):
                return None
            best = min(findings, key=lambda finding: folded(finding.passage.title) != folded(name))  # its own first
            name, score = best.text, score * best.score
            evidence.append(best.evidence)
        return Answer.best_of([(name, score)], evidence)

    def _need(self, clause: Clause, name: str) -> Need | None:
        """What a sentence about `name` must speak of to answer a clause. None if no such sentence can."""
        assert self.articles
        said = {
            word: meant
            for word, meant in clause.words.items()
            if word in clause.lower and not holds(name, singular(word))
        }
        beyond_kind = {word: meant for word, meant in said.items() if word not in clause.kind}
        if self.named or capitalised(self.tokens):
            # The one word of "the motor of _" says more than what kind of thing the answer is.
            return Need(beyond_kind, BACKED) if beyond_kind or clause.is_question else Need(said, SAME_WORD)
        # The subject is only a guess from the picture. The question's own word for it must fit, too.
        noun = [word for word in content_words(" ".join(self.tokens)) if word not in (*clause.lower, *PICTURE)]
        lower = {token.lower() for token in self.tokens}
        # "What breed is this?" and "Is it X or Y?" are about the picture itself, and "she" is no kind of thing.
        if not beyond_kind or lower & {"he", "she", "his", "her", "or"} or not PEOPLE.isdisjoint(noun):
            return None
        if noun and self.articles.likeness(noun, [name, *content_words(name)]).max() < BACKED:
            return None
        return Need(beyond_kind if clause.kind == ("long",) else said, BACKED_IF_GUESSED)

    def _from_picture(self, found: Sequence[Mention]) -> Answer | None:
        """With nothing named, an article that fits the question counts if the image shows what its title says."""
        question = " ".join(self.tokens) + "?"
        if not self.articles or self.named:
            return None
        clause, findings = found[0].clause, []
        for passage in self.articles.index.search(content_words(question), limit=PASSAGES):
            title = passage.title
            need = self._need(clause, title) if title else None
            if need and self.articles.speaks_of(passage.text, need) and self._shows(title):
                findings += self.articles.read(
                    clause, question if found[0].guessed else clause.asked(title), [passage], need
                )
        best = max(findings, key=lambda finding: finding.score, default=None)
        return best and Answer.best_of([(best.text, best.score)], [_entity(Named(best.passage.title)), best.evidence])

    def _shows(self, title: str) -> bool:
        feature_store = get_feature_store(self.device)
        scene, vector = feature_store.scene(self.image), feature_store.extractor.text.encode([f"a photo of {title}"])[0]
        return bool((scene.features @ vector).max(initial=scene.vector @ vector) >= SEEN)

    def _why(self, entities: Sequence[Named]) -> str | None:
        if not entities:
            return "name what the question is about with --entity"
        if not self.facts or self.articles:
            return None
        name = entities[0].name
        if not any(self.facts.index.find(entity.name) for entity in entities):
            close = difflib.get_close_matches(name, self.facts.index.near(name), n=1)
            cure = f"; did you mean {brief(close[0])}?" if close else "" if self.named else "; name it with --entity"
            return f"no fact names {brief(name)}{cure}"
        known = self.facts.relations(entities[0]) if len(entities) == 1 else []
        listed = ", ".join(map(brief, known[:SHOWN_RELATIONS])) + " and more" * (len(known) > SHOWN_RELATIONS)
        return f"{brief(name)} has the relations {listed}" if known else None


def is_name_or_number(text: str) -> bool:
    is_name = all(word[0].isupper() for word in text.split() if word not in FUNCTION_WORDS)
    return is_name or any(map(str.isdigit, text)) or bool(NUMBER.match(text))


def _asks_name(clause: Clause) -> bool:
    """ "Who is _?", "What is _ called?", "What is _'s name?"."""
    said = set(clause.words) - {"name", "names"}
    ends_open = clause.lower[-1] in FUNCTION_WORDS - BEING - {"here"}
    return (
        not said
        and clause.lower[0] in ("who", "what", "which")
        and not BEING.isdisjoint(clause.lower)
        and not ends_open
    )


def _nothing(why: str | None) -> Answer:
    return Answer.none(f"{NOTHING}: {why}" if why else NOTHING)


def _entity(entity: Named) -> Evidence:
    return Evidence("entity", entity.name, entity.box)


def _fact(step: Step, score: float | None = None) -> Evidence:
    return Evidence("fact", step.text, score=score, source=step.source)


def _evidence(chain: Chain) -> list[Evidence]:
    return [_entity(chain.entity), *(_fact(hop.step, round(hop.score, 3)) for hop in chain.hops)]


def _end(chain: Chain) -> str:
    return chain.hops[-1].step.reached
