"""The trainable architectures, which `table` lists, and what they share.

- What training asks of a model: `contract`, `settings`, `vocabulary`.
- Parts that any model may use: `attention`, `decoding`, `geometry`, `layers`, `masking`, `padding`, `ranking`,
  `regions`.
- The abstract base of each family: `captioning`; `retrieval` and `fragments`; `picture_answerer`. The two models that
  read pixels share `localisation`, `backbones` and `box_examples`.
- What a task asks of a run: `answering`, `matching`, `questions`.
- Rules that the default tasks use too, without torch: `candidates`, `focus`, `grammar`, `mentions`, `places`,
  `sentence_parts`.
"""
