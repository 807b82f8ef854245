"""From pictures to captions: SmolVLM writes while the scene checks it. This needs no store, so Ray's workers run it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from foveal.boxes import Floats
from foveal.perception import ocr
from foveal.perception.extractor import RegionExtractor
from foveal.perception.image import Picture
from foveal.perception.vlm import get_vlm
from foveal.perception.vlm.beam_search import Penalty
from foveal.perception.vlm.prompts import CAPTION_PROMPTS
from foveal.perception.vlm.sentence import DecodingOptions, write_sentences
from foveal.scenes import Scene
from foveal.store.features import FeatureStore
from foveal.store.records import PackedScene
from foveal.tasks.caption.check import Checker, caption_score, gender_doubt, presence_log_prob
from foveal.tasks.caption.graphics import KIND_PROMPTS, LEGIBLE, kind_of, tells_of_print, with_kind, with_print

PLAIN_LENGTH_PENALTY = 0.03  # the written prompt's sentences are longer by themselves
ABSENCE_WEIGHT = 40.0  # of the log-probability that the named things are there: a doubtful one is better left out
GENDER_WEIGHT = 3.0  # of the doubt about a gender: the search turns to "a person" unless the language model is sure
# The next word may show that one of these names no such thing: "an orange cat", "a bus stop".
_UNDECIDED = re.compile(r" (?:orange|baby|passenger|train|bus|toilet|ball)$")

ScoredCaption = tuple[str, float]
Evidence = Callable[[str], list[float]]


@dataclass(frozen=True)
class WriterConfig:
    """All that a writer needs besides its models. It is sent to other machines by pickle."""

    checkpoint: str
    options: DecodingOptions
    checker: Checker
    kind_vectors: Floats

    @classmethod
    def of(cls, checkpoint: str, options: DecodingOptions, feature_store: FeatureStore) -> "WriterConfig":
        return cls(checkpoint, options, Checker.of(feature_store), feature_store.phrases(KIND_PROMPTS))


class Writer:
    """`streams` threads may use it side by side."""

    def __init__(self, config: WriterConfig, extractor: RegionExtractor, streams: int) -> None:
        self.config, self.extractor, self.streams = config, extractor, streams
        self.vlm = get_vlm(config.checkpoint, extractor.device, streams)
        self.side = self.vlm.side

    def write(self, pictures: Sequence[Picture], stored: Sequence[Scene | None]) -> list[ScoredCaption]:
        """`stored` has the scenes of those pictures that were indexed."""
        self.extractor.prepare()
        self.vlm.preload(vision=True)  # on idle cores, while the scenes are computed
        self.extractor.text.tower.preload(self.streams)
        scenes = self._scenes(pictures, stored)
        evidence = [self.config.checker.evidence(scene) for scene in scenes]
        sentences = self._sentences(pictures, [partial(_penalty, *pair) for pair in zip(scenes, evidence, strict=True)])
        texts = list(map(self._completed, sentences, pictures, scenes))
        vectors = self.extractor.text.encode(texts, self.streams)
        return [
            (text, round(caption_score(own(sentence), float(vector @ scene.vector)), 4))
            for text, sentence, own, vector, scene in zip(texts, sentences, evidence, vectors, scenes, strict=True)
        ]

    def _scenes(self, pictures: Sequence[Picture], stored: Sequence[Scene | None]) -> list[Scene]:
        new = [picture for picture, scene in zip(pictures, stored, strict=True) if scene is None]
        made = iter(self.extractor.extract(new, streams=self.streams))
        return [scene or PackedScene.of(next(made)[0]).unpack() for scene in stored]

    def _sentences(self, pictures: Sequence[Picture], penalties: Sequence[Penalty]) -> list[str]:
        vlm, options = self.vlm, self.config.options
        context = vlm.prefill(vlm.encode([vlm.pixels(picture.image) for picture in pictures]))
        if (tuned := CAPTION_PROMPTS.vectors.get(self.config.checkpoint)) is not None:
            context = vlm.tuned_prompt(context, tuned)
        else:
            context = vlm.prompt(context, [CAPTION_PROMPTS.text] * len(pictures))
            options = replace(options, length_penalty=PLAIN_LENGTH_PENALTY)
        return write_sentences(vlm, context, options, penalties)

    def _completed(self, sentence: str, picture: Picture, scene: Scene) -> str:
        """With the picture's kind, and with what OCR reads in place of what the model thinks that it says."""
        kind = kind_of(scene.vector, self.config.kind_vectors)
        printed = kind or tells_of_print(sentence) or ocr.may_have_text(self.extractor.pipeline, scene.vector[None])[0]
        if printed and ocr.available():
            sentence = with_print(sentence, ocr.read_text(picture.image, LEGIBLE), picture.image.size)
        return with_kind(sentence, kind)


def _penalty(scene: Scene, evidence: Evidence, text: str) -> float:
    """What the start of a sentence loses in the search for claiming more than the scene shows."""
    decided = _UNDECIDED.sub("", text)
    return GENDER_WEIGHT * gender_doubt(scene, decided) - ABSENCE_WEIGHT * presence_log_prob(evidence(decided))
