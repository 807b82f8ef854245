"""The weights of a hop from a named entity, from model-written questions.

Some are about the catalogue in fact_catalogue.toml. The others put the wordings of fact_wordings.toml to a random
graph, whose names are those of `knowledge/facts.tsv`.
"""

import random
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, logsumexp

from foveal.data.rows import NamedEntity
from foveal.knowledge.index.facts import FactIndex
from foveal.knowledge.read.facts import read_facts
from foveal.knowledge.retrieval.chains import CHECKED, ChainCalibration, ChainSearch, HopFeatures
from foveal.knowledge.retrieval.mentions import mentions
from foveal.knowledge.retrieval.question import MAX_HOPS, tokenize
from foveal.knowledge.retrieval.vectors import TextVectors

QUESTIONS = 450
UNANSWERABLE = 0.3
SHORTLISTED = 20
MIN_SCORE = 0.25
REFUSAL = 0.25  # the score of giving no answer, which competes with the chains
SHARPNESS = 2
DECAY = 0.05


def catalogue():
    """Facts, and (question, entity, answer) for each question."""
    things = _table("fact_catalogue.toml")
    facts = [(name, *fact) for name, thing in things.items() for fact in thing["facts"].items()]
    return facts, [(q, name, a) for name, thing in things.items() for q, a in thing.get("questions", {}).items()]


def random_graph(data):
    table, rng, values = _table("fact_wordings.toml"), random.Random(0), defaultdict(list)
    wordings = {relation: text.split(" | ") for relation, text in table["wordings"].items()}
    for fact in read_facts(data / "knowledge/facts.tsv"):
        values[fact.relation].append(fact)
    subjects = sorted({fact.subject for own in values.values() for fact in own})
    objects = {relation: sorted({fact.object for fact in own}) for relation, own in values.items()} | table["values"]
    graph = defaultdict(lambda: {name: rng.choice(objects[name]) for name in rng.sample(list(wordings), 5)})
    questions = []
    while len(questions) < QUESTIONS:
        start = node = rng.choice(subjects)
        text, hops = "this", rng.choice([1, 2])
        missing = rng.randint(1, hops) if rng.random() < UNANSWERABLE else 0  # the hop that no fact gives
        for hop in range(1, hops + 1):
            own, lacking = graph[node or start], hop == missing
            relation = rng.choice([name for name in wordings if (name in own) != lacking])
            fitting = [wording for wording in wordings[relation] if wording.endswith("?") == (hop == hops)]
            wording = rng.choice([*fitting, f"X {relation} what?" if hop == hops else f"the thing that X {relation}"])
            if wording.startswith("<") and not lacking:
                subject = rng.choice(subjects)
                graph[subject][relation], node = node or start, subject
            else:
                node = own.get(relation, "")
            text = wording.lstrip("<").replace("X", text).replace("this's", "its")
        questions.append((text, start, "" if missing else node))
    return [(subject, *fact) for subject, own in graph.items() for fact in own.items()], questions


def shortlists(facts, questions):
    """The search over these facts, and for each question its chains before the reader, and its answer."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "facts.tsv")
        path.write_text("".join("\t".join(fact) + "\n" for fact in [("subject", "relation", "object"), *facts]))
        search = ChainSearch(FactIndex(path), TextVectors("cpu"))
    for question, name, answer in questions:
        yield search, search.shortlist(mentions(tokenize(question), [NamedEntity(name)]))[:SHORTLISTED], answer


def weights_for(asked, names):
    """The weights under which a right chain, or else the refusal, is likeliest. Axes: questions, chains, hops."""
    features = np.zeros((len(asked), max(len(chains) for chains, _ in asked), MAX_HOPS, len(names)))
    right = np.zeros((len(asked), features.shape[1] + 1), bool)  # the refusal comes last
    for row, (chains, answer) in enumerate(asked):
        for column, chain in enumerate(chains):
            features[row, column, : len(chain.hops)] = [[getattr(h.features, n) for n in names] for h in chain.hops]
            right[row, column] = any(edge.end_name == answer for edge in chain.hops[-1].group)
    right[:, -1] = ~right.any(axis=1)
    is_hop = features.any(axis=3)

    def loss(weights):
        hops = log_expit(features @ weights)
        chains = np.where(is_hop.any(axis=2), (hops * is_hop).sum(axis=2), -np.inf)
        logits = SHARPNESS * np.column_stack([chains, np.full(len(asked), np.log(REFUSAL))])
        total, wanted = logsumexp(logits, axis=1), logsumexp(np.where(right, logits, -np.inf), axis=1)
        slopes = np.exp(logits - total[:, None]) - right * np.exp(np.minimum(logits - wanted[:, None], 0))
        gradient = np.einsum("qc,qch,qchf->f", SHARPNESS * slopes[:, :-1], -np.expm1(hops), features)
        return (total - wanted).sum() + DECAY * weights @ weights, gradient + 2 * DECAY * weights

    return dict(zip(names, minimize(loss, np.zeros(len(names)), jac=True, method="L-BFGS-B").x, strict=True))


def fit(data: Path) -> ChainCalibration:
    """The present weights choose the chains that are compared, so fit twice after a change to the features."""
    asked = [*shortlists(*catalogue()), *shortlists(*random_graph(data))]
    unread = [name for name in HopFeatures._fields if name not in HopFeatures._field_defaults]
    shortlist = weights_for([(chains, answer) for _, chains, answer in asked], unread)
    checked = [(search.checked(chains[:CHECKED]), answer) for search, chains, answer in asked]
    return ChainCalibration(shortlist, weights_for(checked, HopFeatures._fields), MIN_SCORE)


def _table(name):
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))
