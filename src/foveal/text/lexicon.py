"""The English word lists. A word is written in one list of its kind, and the wider lists are unions of those."""


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


ASKING = word_set("what which who whom whose where when why how")
BEING = word_set("is are was were be been being am")
HELPING = word_set("do does did can could would will should shall may might must")
DETERMINERS = word_set("the a an this that these those some any another its his her their my your our")
PRONOUNS = word_set("it he she they him them i me you we us one ones")
_COMMON_PREPOSITIONS = word_set("of in on at to for from by with into about under over near between")
PREPOSITIONS = _COMMON_PREPOSITIONS | word_set("as onto after before during through like within")
FUNCTION_WORDS = (ASKING | BEING | HELPING | PREPOSITIONS | DETERMINERS | PRONOUNS) | word_set(
    "has have had having and or but if than then so there here s 's "
    "get got gets also too very many much up out please tell know now still ever actually exactly really"
)
# These end the part of a referring expression that names its subject.
LINKS = _COMMON_PREPOSITIONS | word_set(
    "without w next behind underneath above below beside inside outside against across along around atop beneath "
    "toward towards off up down out away not no that thats which who whose where is are was has have can being while "
    "closest nearest closer farthest furthest just almost we you i held worn cut made seen shown close closet number "
    "way looks sits stands holds wears"
)

NUMBER_OF = {"both": 2, "couple": 2, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "seven": 7, "eight": 8}
NUMBERS = word_set("nine ten several many few group crowd pair bunch").union(NUMBER_OF)
PLACES = word_set(
    "left right top bottom middle center centre front back rear far near upper lower corner side edge end "
    "close leftmost rightmost topmost closest nearest closer nearer farthest furthest farther further highest lowest "
    "first second third fourth fifth 1st 2nd 3rd 4th 5th last next foreground background most very main other"
)
BASIC_COLOURS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "black", "white", "grey")
COLOURS = frozenset(BASIC_COLOURS) | word_set(
    "gray tan beige silver gold dark light darker lighter darkest lightest color colour colored coloured"
)
SIZES = word_set(
    "big bigger biggest large larger largest small smaller smallest little littlest tiny tall taller tallest short "
    "shorter shortest long longer longest full whole half partial blurry blurred visible"
)
PEOPLE = word_set(
    "person people man men woman women guy lady girl boy kid child children baby toddler dude male female adult teen "
    "teenager player skier snowboarder surfer skater skateboarder rider biker cyclist bicyclist batter catcher "
    "pitcher umpire ump referee someone somebody mom mother dad father bride groom chef worker officer policeman "
    "soldier gentleman chick gal blonde brunette spectator athlete runner climber hiker swimmer driver human "
    "crowd friend student tourist pedestrian dancer musician singer performer family infant youth"
)
WORN = word_set(
    "shirt tshirt t-shirt tee top jacket coat sweater sweatshirt hoodie vest dress suit jersey uniform blouse jeans "
    "pants trousers shorts skirt hat cap helmet scarf glasses sunglasses apron sleeve sleeves hair beard shoes boots "
    "socks outfit plaid stripes arm hand leg legs head face"
)
IRREGULAR_PLURALS = {
    "people": "person", "men": "man", "women": "woman", "children": "child", "feet": "foot", "teeth": "tooth",
    "mice": "mouse", "geese": "goose", "knives": "knife", "leaves": "leaf", "shelves": "shelf",
}  # fmt: skip
# These say where one thing is beside another, so they belong to no noun phrase of a sentence.
DIRECTIONS = word_set(
    "left right left-hand right-hand bottom back rear middle higher lower than close far further through onto within "
    "among past ahead alongside opposite overhead upon directly"
)
# In the order of the columns of search's prior over them.
CAPTION_PREPOSITIONS = (
    "above", "across", "against", "along", "alongside", "among", "around", "at", "atop", "behind", "below", "beneath",
    "beside", "between", "beyond", "by", "close to", "down", "for", "from", "in", "in front of", "inside", "into",
    "near", "next to", "of", "off", "on", "on top of", "onto", "out", "out of", "outside", "over", "past", "through",
    "to", "toward", "towards", "under", "underneath", "up", "with", "within",
)  # fmt: skip
