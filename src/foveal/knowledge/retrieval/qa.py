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
from foveal.knowledge.retrieval.yes_no import confirm
from foveal.perception.image import ImageSource, read_image
from foveal.store.features import get_feature_store
from foveal.text.lexicon import ASKING, BEING, HELPING, PEOPLE
from foveal.text.words import content_words, singular

UNSUPPORTED = "nothing supports an answer"
MAX_NAME_WORDS = 8
ARTICLE_PARSES = 4
SHOWN_RELATIONS = 12
CLOSE_CALL = 0.8  # of the best score; two entities that both reach it make a question ambiguous
PAST_MIDDLE = 0.1  # of the image; a box that is centred further into one half is not on the other side


class KnowledgeQA:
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
        self.words = [token.lower() for token in tokens]

    def answer(self) -> Answer:
        if _is_negated(self.words):
            return _unsupported("what is not so cannot be told from facts or articles")
        found = self._mentions()
        first = found[0]
        if self.named and first.side and not first.entities:
            return _unsupported("no named entity is at that place; give each one a box, as NAME:x1,y1,x2,y2")
        points_at_entity = not first.guessed or not PEOPLE.isdisjoint(self.words)
        if self.named and points_at_entity and _asks_name(first.clause):
            names = ", ".join(entity.name for entity in first.entities)
            return Answer.best_of([(names, 1.0)], map(Evidence.of_entity, first.entities))

        answer = None
        if _is_yes_or_no(self.words):
            if self.search:
                answer = confirm(self.search, found if first.entities else self._label_mentions())
        else:
            if first.entities:
                answer = self._which_of_them() or self._from_chains(found) or self._from_articles(found)
            has_proper_name = self.named or (first.entities and capitalised(self.tokens))
            if not answer and not has_proper_name:
                answer = self._from_picture()
        return answer or _unsupported(self._advice(first.entities))

    def _mentions(self) -> list[EntityMention]:
        found = mentions(self.tokens, self.named)
        first = found[0]
        about_picture = not self.named and IN_PICTURE.search(" ".join(self.tokens))
        if first.guessed and not about_picture and not self._which_of_them() and (name := self._name_in_question()):
            return mentions(self.tokens, [NamedEntity(name)])
        if len(self.named) == 1 and first.side in SIDES and not self._may_be_at(first.side, self.named[0]):
            return [replace(first, entities=())]
        return found

    def _name_in_question(self) -> str | None:
        """The longest name that the facts or titles know. Failing that, any capitalised words are taken for a name."""
        tokens, capitals = self.tokens, capitalised(self.tokens)
        needs_capitals = bool(capitals or self.named)
        longest_first = sorted(combinations(range(len(tokens) + 1), 2), key=lambda span: span[0] - span[1])
        for start, end in longest_first:
            if needs_capitals and not any(start <= first and last <= end for first, last in capitals):
                continue
            name = " ".join(tokens[start:end])
            if end - start > MAX_NAME_WORDS or not content_words(name):
                continue
            for form in (name, singular(name)):
                is_entity = self.search and self.search.index.find(form)
                if is_entity or (self.articles and self.articles.index.titled(form)):
                    return form
        return " ".join(tokens[slice(*capitals[0])]) if capitals else None

    def _may_be_at(self, side: str, entity: NamedEntity) -> bool:
        """A sole entity is at any side, unless its box is plainly in the other half of the image."""
        if entity.box is None:
            return True
        axis, sign = SIDES[side]
        centre = (entity.box[axis] + entity.box[axis + 2]) / 2 / read_image(self.image, 1).size_wh[axis]
        return sign * (centre - 0.5) < PAST_MIDDLE

    def _which_of_them(self) -> Answer | None:
        """For "Which of them was born in Paris?", ask of each entity whether it was."""
        if not self.search or self.words[0] not in ("who", "which"):
            return None
        verbs = [at for at, word in enumerate(self.words) if word in BEING | HELPING or word.endswith(("s", "ed"))]
        if not verbs:
            return None
        yes = confirm(self.search, [EntityMention(Clause((SLOT, *self.tokens[verbs[0] :])), tuple(self.named))])
        return Answer.best_of([(yes.evidence[0].text, yes.score)], yes.evidence) if yes else None

    def _from_chains(self, found: Sequence[EntityMention], min_hops: int = 1) -> Answer | None:
        if not self.search:
            return None
        chains, counts = self.search.chains(found), found[0].clause.asks_count
        if counts and not chains:  # "how many children" counts the answer to "which children"
            which = [replace(mention, clause=Clause(("Which", *mention.clause.tokens[2:]))) for mention in found]
            chains = self.search.chains(which)
        if not chains or len(chains[0].hops) < min_hops:
            return None
        best, *others = chains
        for other in others:
            if other.start != best.start and other.answer != best.answer and other.score >= CLOSE_CALL * best.score:
                return _ambiguous(best, other)
        return _answer_of(self.search.widened(best), counts)

    def _from_articles(self, found: Sequence[EntityMention]) -> Answer | None:
        if not self.articles:
            return None
        for mention in found:
            # A clause that holds another is tried in parts first.
            order = sorted(parses(mention.clause), key=lambda parse: sum(clause.is_nested for clause in parse))
            for parse in order[:ARTICLE_PARSES]:
                answers = [answer for entity in mention.entities if (answer := self._follow(parse, entity))]
                if not answers:
                    continue
                answers.sort(key=lambda answer: -answer.score)
                best = answers[0]
                if any(other.text != best.text and other.score >= CLOSE_CALL * best.score for other in answers):
                    note = "the question could be about several entities; name one, or say where it is"
                    return Answer.none(note, (item for answer in answers for item in answer.evidence))
                return best
        return None

    def _follow(self, parse: Sequence[Clause], entity: NamedEntity) -> Answer | None:
        """Follow a parse clause by clause. Each clause is put to the facts first, so that a chain may use both."""
        assert self.articles
        name, score, evidence = entity.name, 1.0, [Evidence.of_entity(entity)]
        for clause in parse:
            chains = []
            if self.search and len(parse) > 1:  # the facts have already failed to answer the question whole
                chains = self.search.chains([EntityMention(clause, (NamedEntity(name),))])
            if chains:
                name, score = chains[0].answer, score * chains[0].score
                evidence += chains[0].evidence[1:]
            elif span := self.articles.find(clause, name):
                name, score = span.text, score * span.score
                evidence.append(span.evidence)
            else:
                return None
        return Answer.best_of([(name, score)], evidence)

    def _from_picture(self) -> Answer | None:
        """A chain of several facts from a detected thing, or else the fact that the question and picture agree on."""
        if not self.search:
            return None
        ranked = facts.rank_facts(self.search.index, self.search.vectors, self._matcher, " ".join(self.tokens))
        nested = [mention for mention in self._label_mentions() if mention.clause.is_nested and not mention.guessed]
        if nested and (answer := self._from_chains(nested, min_hops=2)):
            return answer
        if not ranked or ranked[0][1] < facts.calibration().min_score:
            return None
        best, best_prob = ranked[0]
        probs = {self._matcher.name_of(edge.end_name): prob for edge, prob in ranked}
        evidence = [*self._matcher.evidence(best.end_name, best.start_name), best.evidence(best_prob)]
        return Answer.best_of(probs.items(), evidence)

    @cached_property
    def _matcher(self) -> ImageMatcher:
        feature_store = get_feature_store(self.device)
        return ImageMatcher(feature_store, feature_store.scene(self.image))

    def _label_mentions(self) -> list[EntityMention]:
        """The mentions, with the things that the detector found as the entities."""
        return mentions(self.tokens, [entity for entity in self._matcher.detected if entity.name != "person"])

    def _advice(self, entities: Sequence[NamedEntity]) -> str | None:
        """What the user could try, where there is no answer."""
        if not entities:
            return "name what the question is about with --entity"
        if not self.search or self.articles:
            return None
        name, index = entities[0].name, self.search.index
        if not any(index.find(entity.name) for entity in entities):
            close = difflib.get_close_matches(name, index.near(name), n=1)
            return f"no fact names {brief(name)}" + (f"; did you mean {brief(close[0])}?" if close else "")
        if len(entities) > 1 or not (relations := self.search.relations(entities[0])):
            return None
        listed = ", ".join(map(brief, relations[:SHOWN_RELATIONS]))
        return f"{brief(name)} has the relations {listed}" + (" and more" if len(relations) > SHOWN_RELATIONS else "")


def _is_negated(words: Sequence[str]) -> bool:
    return any(word in ("not", "never") or word.endswith("n't") for word in words)


def _is_yes_or_no(words: Sequence[str]) -> bool:
    return words[0] in BEING | HELPING | {"has", "have"} and ASKING.isdisjoint(words[:2]) and "or" not in words


def _asks_name(clause: Clause) -> bool:
    """As do "Who is _?", "What is _ called?" and "What is _'s name?"."""
    if not {"name", "names", "called"}.issuperset(clause.stated_words) or clause.lower[-1] in ("by", "for", "from"):
        return False
    return clause.lower[0] in ("who", "what", "which") and not BEING.isdisjoint(clause.lower)


def _answer_of(chain: Chain, counts: bool) -> Answer:
    """Every value of the chain's last relation, or if the question `counts`, how many there are."""
    group = chain.hops[-1].group
    is_cut = len(group) == MAX_VALUES
    if counts and not NUMBER.match(group[0].end_name):
        text = f"at least {len(group)}" if is_cut else str(len(group))
    else:
        text = ", ".join(edge.end_name for edge in group)
    answer = Answer.best_of([(text, chain.score)], [*chain.evidence, *(edge.evidence() for edge in group[1:])])
    return replace(answer, note=f"only the first {MAX_VALUES} facts of this relation were read") if is_cut else answer


def _ambiguous(best: Chain, other: Chain) -> Answer:
    evidence = [*best.evidence, *other.evidence]
    if other.entity == best.entity:
        return Answer.none(f"several entities are named {best.entity.name}; give its id or IRI", evidence)
    names = f"{best.entity.name} or {other.entity.name}"
    return Answer.none(f"the question could be about {names}; name one, or say where it is", evidence)


def _unsupported(advice: str | None) -> Answer:
    return Answer.none(f"{UNSUPPORTED}: {advice}" if advice else UNSUPPORTED)
