"""A question whose answer lies two facts away from the entity."""

from pathlib import Path

from foveal.data.rows import NamedEntity, QuestionRow

from support.mechanisms import World, check, trained, validated

PEOPLE = 160


def country_of_birth(folder, seed=0, **settings):
    """Each person has towns of their own, so only the facts can tell the country."""
    world, facts, rows = World(seed), [], []
    for person in range(PEOPLE):
        countries = world.pick([f"country{number}" for number in range(8)], 2)
        for relation, country in zip(("born in", "works in"), countries, strict=True):
            town = f"{relation[0]}town{person}"
            facts += [f"person{person}\t{relation}\t{town}\n", f"{town}\tlies in\t{country}\n"]
        asked = person % 2
        question = ("country where she was born", "country where she works")[asked]
        rows.append(
            QuestionRow(Path("0.png"), question, (countries[asked],), entities=(NamedEntity(f"person{person}"),))
        )
    (path := folder / "facts.tsv").write_text("".join(facts))
    tiny = {"facts": str(path), "pretrained": False, "width": 32, "withheld": 0, "word_dropout": 0}
    model = trained("memory-network", rows[60:], world, 120, seed=seed, **tiny | settings)
    return validated(model, rows[:60], world)


def test_a_second_hop(tmp_path):
    check(country_of_birth, {"folder": tmp_path, "hops": 2}, {"hops": 1})
