"""One question about one image, put to the facts and then to the articles."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations

from foveal.answers import Answer, Evidence
from foveal.data.rows import NamedEntity
from foveal.data.source import brief
from foveal.knowledge.positions import SIDES
from foveal.knowledge.retrieval import facts
from foveal.knowledge.retrieval.articles import ArticleReader
from foveal.knowledge.retrieval.chains import MAX_VALUES, Chain, ChainSearch
from foveal.knowledge.retrieval.mentions import IN_PICTURE, EntityMention, capitalised, mentions
from foveal.knowledge.retrieval.picture import ImageMatcher
from foveal.knowledge.retrieval.question import NUMBER, SLOT, Clause, Tokens, parses
from foveal.knowledge.retrieval.statements import confirmed
from foveal.perception.image import ImageSource, read_image
from foveal.store.features import get_feature_store
from foveal.text.lexicon import ASKING, BEING, HELPING, PEOPLE
from foveal.text.words import content_words, singular

NOTHING = "nothing supports an answer"
MAX_NAME_WORDS = 8
ARTICLE_PARSES = 4
SHOWN_RELATIONS = 12
CLOSE_CALL = 0.8  # of the best score; two entities that both reach it make a question ambiguous


class Inquiry:
    def __init__(
        self,
        search: ChainSearch | None,
        articles: ArticleReader | None,
        device: str,
        image: ImageSource,
        tokens: Tokens,
        named: Sequence[NamedEntity],
    ) -> None:
        self.search, self.articles, self.device = search, articles, device
        self.image, self.tokens, self.named = image, tokens, named

    def answer(self) -> Answer:
        words = [token.lower() for token in self.tokens]
        if not {"not", "never"}.isdisjoint(words) or any(word.endswith("n't") for word in words):
            return _nothing("what is not so cannot be told from facts or articles")
        yes_or_no = words[0] in BEING | HELPING | {"has", "have"} and ASKING.isdisjoint(words[:2]) and "or" not in words
        found = self._mentions()
        first = found[0]
        if self.named and first.side and not first.entities:
            return _nothing("no named entity is at that place; give each one a box, as NAME:x1,y1,x2,y2")
        if self.named and _asks_name(first.clause) and not (first.guessed and PEOPLE.isdisjoint(words)):
            names = ", ".join(entity.name for entity in first.entities)
            return Answer.best_of([(names, 1.0)], map(Evidence.of_entity, first.entities))

        answer = None
        if yes_or_no:
            answer = self.search and confirmed(self.search, found if first.entities else self._label_mentions())
        elif first.entities:
            answer = self._which_of_them() or self._from_chains(found) or self._from_articles(found)
        if not (answer or yes_or_no or self.named or (first.entities and capitalised(self.tokens))):
            answer = self._from_picture()
        return answer or _nothing(self._why(first.entities))

    def _mentions(self) -> list[EntityMention]:
        found = mentions(self.tokens, self.named)
        about_picture = not self.named and IN_PICTURE.search(" ".join(self.tokens))
        if found[0].guessed and not about_picture and not self._which_of_them() and (name := self._name_in_question()):
            return mentions(self.tokens, [NamedEntity(name)])
        if len(self.named) == 1 and found[0].side in SIDES and not self._lies(self.named[0], found[0].side):
            return [replace(found[0], entities=())]
        return found

    def _name_in_question(self) -> str | None:
        """The longest name that the facts or titles know. Failing that, any capitalised words are taken for a name."""
        tokens, capital = self.tokens, capitalised(self.tokens)
        for start, end in sorted(combinations(range(len(tokens) + 1), 2), key=lambda span: span[0] - span[1]):
            name = " ".join(tokens[start:end])
            is_name = any(start <= run[0] and run[1] <= end for run in capital) or not (capital or self.named)
            if not is_name or end - start > MAX_NAME_WORDS or not content_words(name):
                continue
            for form in (name, singular(name)):
                is_entity = self.search and self.search.index.find(form)
                if is_entity or (self.articles and self.articles.index.titled(form)):
                    return form
        return " ".join(tokens[slice(*capital[0])]) if capital else None

    def _lies(self, entity: NamedEntity, side: str) -> bool:
        """Whether a sole entity is not plainly in the other half of the image."""
        if entity.box is None:
            return True
        axis, sign = SIDES[side]
        centre = (entity.box[axis] + entity.box[axis + 2]) / 2 / read_image(self.image, 1).size_wh[axis]
        return sign * (centre - 0.5) < 0.1

    def _which_of_them(self) -> Answer | None:
        """ "Which of them was born in Paris?" asks of each entity whether it was."""
        lower = [token.lower() for token in self.tokens]
        verb = next((at for at, word in enumerate(lower) if word in BEING | HELPING or word.endswith(("s", "ed"))), 0)
        if not self.search or lower[0] not in ("who", "which") or not verb:
            return None
        found = [EntityMention(Clause((SLOT, *self.tokens[verb:])), tuple(self.named))]
        answer = confirmed(self.search, found)
        return answer and Answer.best_of([(answer.evidence[0].text, answer.score)], answer.evidence)

    def _from_chains(self, found: Sequence[EntityMention], min_hops: int = 1) -> Answer | None:
        if not self.search:
            return None
        chains, counts = self.search.chains(found), found[0].clause.counts
        if counts and not (chains and chains[0].holds):  # "how many children" counts the answer to "which children"
            chains = self.search.chains([replace(m, clause=Clause(("Which", *m.clause.tokens[2:]))) for m in found])
        if not chains or not chains[0].holds or len(chains[0].hops) < min_hops:
            return None
        best = chains[0]
        for other in chains[1:]:
            apart = other.hops[0].step.start != best.hops[0].step.start and other.end != best.end
            if apart and other.score >= CLOSE_CALL * best.score and other.holds:
                return _ambiguous(best, other)
        best = self.search.widened(best)
        group = best.hops[-1].group
        values, evidence = [step.reached for step in group], [*best.evidence, *(step.evidence() for step in group[1:])]
        cut = len(values) == MAX_VALUES
        if counts and not NUMBER.match(values[0]):
            values = [f"at least {len(values)}" if cut else str(len(values))]
        note = f"only the first {MAX_VALUES} facts of this relation were read" if cut else None
        return replace(Answer.best_of([(", ".join(values), best.score)], evidence), note=note)

    def _from_articles(self, found: Sequence[EntityMention]) -> Answer | None:
        """Follow a parse clause by clause. Each clause is put to the facts first, so that a chain may use both."""
        if not self.articles:
            return None
        for mention in found:
            # A clause that holds another is tried in parts first.
            order = sorted(parses(mention.clause), key=lambda parse: sum(clause.is_nested for clause in parse))
            for parse in order[:ARTICLE_PARSES]:
                answers = [answer for entity in mention.entities if (answer := self._follow(parse, entity))]
                answers.sort(key=lambda answer: -answer.score)
                if len({answer.text for answer in answers if answer.score >= CLOSE_CALL * answers[0].score}) > 1:
                    note = "the question could be about several entities; name one, or say where it is"
                    return Answer.none(note, (item for answer in answers for item in answer.evidence))
                if answers:
                    return answers[0]
        return None

    def _follow(self, parse: Sequence[Clause], entity: NamedEntity) -> Answer | None:
        assert self.articles
        name, score, evidence = entity.name, 1.0, [Evidence.of_entity(entity)]
        for clause in parse:
            chains = (
                self.search.chains([EntityMention(clause, (NamedEntity(name),))])
                if self.search and len(parse) > 1
                else []
            )
            if chains and chains[0].holds:
                name, score = chains[0].end, score * chains[0].score
                evidence += chains[0].evidence[1:]
            elif finding := self.articles.find(clause, name):
                name, score = finding.text, score * finding.score
                evidence.append(finding.evidence)
            else:
                return None
        return Answer.best_of([(name, score)], evidence)

    def _from_picture(self) -> Answer | None:
        """The fact that the question and the picture best agree on, or else a longer chain from a detected thing."""
        if not self.search:
            return None
        found = facts.ranked(self.search.index, self.search.vectors, self._matcher, " ".join(self.tokens))
        pointed = [mention for mention in self._label_mentions() if mention.clause.is_nested and not mention.guessed]
        if pointed and (answer := self._from_chains(pointed, min_hops=2)):
            return answer
        if not found or found[0][1] < facts.calibration().min_score:
            return None
        step, score = found[0]
        scores = {self._matcher.name_of(step.reached): score for step, score in found}
        return Answer.best_of(scores.items(), [*self._matcher.evidence(step.reached, step.given), step.evidence(score)])

    @cached_property
    def _matcher(self) -> ImageMatcher:
        feature_store = get_feature_store(self.device)
        return ImageMatcher(feature_store, feature_store.scene(self.image))

    def _label_mentions(self) -> list[EntityMention]:
        return mentions(self.tokens, [entity for entity in self._matcher.detected if entity.name != "person"])

    def _why(self, entities: Sequence[NamedEntity]) -> str | None:
        if not entities:
            return "name what the question is about with --entity"
        if not self.search or self.articles:
            return None
        name, index = entities[0].name, self.search.index
        if not any(index.find(entity.name) for entity in entities):
            close = difflib.get_close_matches(name, index.near(name), n=1)
            return f"no fact names {brief(name)}" + (f"; did you mean {brief(close[0])}?" if close else "")
        known = self.search.relations(entities[0]) if len(entities) == 1 else []
        listed = ", ".join(map(brief, known[:SHOWN_RELATIONS])) + (" and more" if known[SHOWN_RELATIONS:] else "")
        return f"{brief(name)} has the relations {listed}" if known else None


def _asks_name(clause: Clause) -> bool:
    """ "Who is _?", "What is _ called?", "What is _'s name?"."""
    if not {"name", "names", "called"}.issuperset(clause.stated_words) or clause.lower[-1] in ("by", "for", "from"):
        return False
    return clause.lower[0] in ("who", "what", "which") and not BEING.isdisjoint(clause.lower)


def _ambiguous(best: Chain, other: Chain) -> Answer:
    shown = [*best.evidence, *other.evidence]
    if other.entity == best.entity:
        return Answer.none(f"several entities are named {best.entity.name}; give its id or IRI", shown)
    names = f"{best.entity.name} or {other.entity.name}"
    return Answer.none(f"the question could be about {names}; name one, or say where it is", shown)


def _nothing(why: str | None) -> Answer:
    return Answer.none(f"{NOTHING}: {why}" if why else NOTHING)
