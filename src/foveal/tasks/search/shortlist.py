"""A first, rough score for every image of a large folder, from whole-image vectors and class confidences alone."""

import numpy as np

from foveal.boxes import Floats
from foveal.store.index import IndexedScenes
from foveal.tasks.search.scoring import Query, Term, log_odds_of, log_score, trained_log_odds


def rough_scores(index: IndexedScenes, query: Query) -> Floats | None:
    """They order the images about as `score_query` does. None if only regions can tell, as for an example box."""
    if any(term.region_share == 1 for term in query.wanted):
        return None
    wanted = [_log_odds(index, term) for term in query.wanted]
    if len(wanted) == 1 and not query.unwanted:
        return wanted[0]
    return log_score(wanted, [_log_odds(index, term) for term in query.unwanted])


def _log_odds(index: IndexedScenes, term: Term) -> Floats:
    """The whole image stands in for its best region."""
    evidence = index.whole_products(term.vector + term.region_share * (term.region_vector - term.vector))
    log_odds = log_odds_of(term, evidence, None if term.class_index is None else index.confidences(term.class_index))
    if term.trained_index is None:
        return log_odds
    return np.maximum(log_odds, trained_log_odds(index.confidences(term.trained_index)), dtype=np.float32)
