"""The allowances for things that a phrase only mentions. The other numbers were chosen by hand, and keep their
values. Those of `support` were checked on Flickr8k's validation rows, since COCO's boxes are all of the classes.
"""

from dataclasses import replace

import numpy as np

from foveal.data.read import read_rows
from foveal.data.rows import ExpressionRow
from foveal.tasks.ground import grounder_for
from foveal.tasks.ground.presence import scene_log_odds
from foveal.tasks.ground.shipped import CAL

EXPRESSIONS = 300  # the longest, which mention most
KEPT = 0.97  # the share of true mentions that score over 0.5


def fit(data):
    rows = read_rows(data / "coco/expressions.train.jsonl", ExpressionRow)
    rows = sorted(rows, key=lambda row: -len(row.expression))[:EXPRESSIONS]
    grounder = grounder_for(None, "cpu")
    queries = grounder.queries([row.expression for row in rows])
    log_odds = {True: [], False: []}
    for image, indices in grounder.images(rows, given=False):
        for mention in (mention for index in indices for mention in queries[index].mentions):
            log_odds[mention.query.names_class].append(scene_log_odds(image, mention.query))
    of_class, of_other = (max(0.0, -np.quantile(log_odds[kind], 1 - KEPT)) for kind in (True, False))
    return replace(CAL, mentioned_class=of_class, mentioned_other=of_other)
