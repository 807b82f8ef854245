"""How often captions name a COCO object that is not in the image, after CHAIR (Rohrbach et al. 2018).

The words for each class are our own list, so the figure is not comparable with published ones.
"""

import re
from collections.abc import Iterable, Sequence

# Each class, then other words for it. Plurals in -s and -es are found by rule.
_CLASSES = """
person: people, man, men, woman, women, boy, girl, child, children, kid, baby, babies, toddler, lady, ladies, guy,
    player, skier, surfer, snowboarder, skateboarder, rider, chef, worker, officer, pedestrian, passenger;
bicycle: bike; car: taxi, suv; motorcycle: motorbike, motor bike, dirt bike, scooter, moped;
airplane: plane, aeroplane, jet, airliner, jetliner, aircraft; bus: busses; train: locomotive, tram, train car;
truck: lorry, firetruck; boat: ship, sailboat, canoe, kayak, ferry, yacht; traffic light: stoplight, traffic signal;
fire hydrant: hydrant; stop sign; parking meter; bench; bird: duck, goose, geese, pigeon, seagull, parrot, swan, owl;
cat: kitten; dog: puppy, puppies; horse: pony, ponies, foal; sheep: lamb; cow: cattle, bull, calf, calves; elephant;
bear; zebra; giraffe; backpack; umbrella: parasol; handbag: purse; tie: necktie; suitcase: luggage; frisbee; skis;
snowboard; sports ball: ball; kite; baseball bat: bat; baseball glove: mitt; skateboard: skate board;
surfboard: surf board; tennis racket: racket, racquet; bottle; wine glass; cup: mug; fork; knife: knives; spoon;
bowl; banana; apple; sandwich: burger, hamburger; orange; broccoli; carrot; hot dog: hotdog; pizza;
donut: doughnut; cake: cupcake; chair; couch: sofa; potted plant: houseplant; bed; dining table: table;
toilet: toilet bowl; tv: television, monitor; laptop; mouse: mice; remote; keyboard;
cell phone: cellphone, smartphone, phone; microwave: microwave oven; oven: stove; toaster: toaster oven; sink;
refrigerator: fridge; book; clock; vase; scissors; teddy bear: stuffed bear; hair drier: hair dryer; toothbrush
"""
_NAMES = {
    word.strip(): entry.partition(":")[0].strip() for entry in _CLASSES.split(";") for word in re.split("[:,]", entry)
}
# Phrases that hold a class's word and name no such object: "train track", "orange shirt", "baby elephant".
_NOT_OBJECTS = (
    r"(?:train (?:track|station|platform)|bus (?:stop|station)|toilet paper|ball (?:game|park)|and orange)s?\b"
    r"|orange(?=[ ,-]+(?!(?:and a|on|in|is|with|next)\b)\w)"
    r"|baby(?= (?:elephant|giraffe|zebra|sheep|lamb|bear|cow|bird|horse))"
    r"|passenger(?= (?:train|jet|plane|airplane|bus))"
)
_MENTION = re.compile(rf"\b(?:{_NOT_OBJECTS}|({'|'.join(sorted(_NAMES, key=len, reverse=True))})(?:e?s)?\b)")


def named_objects(text: str) -> set[str]:
    """The COCO classes that a text names."""
    return {_NAMES[word] for word in _MENTION.findall(text.lower()) if word}


def absent_share(candidates: Sequence[str], evidence: Sequence[Iterable[str]]) -> float:
    """The percentage of captions that name an object which none of the image's labels or true captions names."""
    present = [set().union(*map(named_objects, texts)) for texts in evidence]
    hallucinated = [
        bool(named_objects(caption) - objects) for caption, objects in zip(candidates, present, strict=True)
    ]
    return 100 * sum(hallucinated) / len(hallucinated)
