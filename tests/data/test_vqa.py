"""VQA accuracy, the published layouts of question data, and the scoring of saved answers."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import foveal
from foveal.data.read import read_rows
from foveal.data.rows import NamedEntity, QuestionRow
from foveal.errors import InputError
from foveal.metrics.vqa import PROTOCOLS, accuracy, normalise


def save(path, content):
    path.write_text(json.dumps(content))
    return path


def read(path, **options):
    return read_rows(path, QuestionRow, need_images=False, **options)


@pytest.mark.parametrize(("matches", "score"), [(0, 0), (1, 0.3), (2, 0.6), (3, 0.9), (4, 1), (10, 1)])
def test_one_annotator_is_left_out_in_turn(matches, score):
    assert accuracy("red", ["red"] * matches + ["blue"] * (10 - matches), "official") == pytest.approx(score)


@given(st.lists(st.sampled_from(["x", "y", "z"]), min_size=4, max_size=12))
def test_the_closed_form_equals_the_definition(answers):
    each = [min(1, (answers[:out] + answers[out + 1 :]).count("x") / 3) for out in range(len(answers))]
    assert accuracy("x", answers) == pytest.approx(sum(each) / len(each))


replies = st.lists(st.sampled_from(["the", "Two", "2", "dog", "dogs", "t-shirt", "dont"]), min_size=1, max_size=3).map(
    " ".join
)


@given(replies, st.lists(replies, min_size=1, max_size=10), st.sampled_from(list(PROTOCOLS)))
def test_a_vote_for_an_answer_never_lowers_its_score_and_order_does_not_count(prediction, answers, protocol):
    score = accuracy(prediction, answers, protocol)
    assert 0 <= score == accuracy(prediction, answers[::-1], protocol) <= 1
    assert accuracy(prediction, [prediction, *answers[1:]], protocol) >= score
    assert accuracy(f" The {prediction.upper()}.", answers) == accuracy(prediction, answers)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("The Two\tDogs.", "2 dogs"),
        ("none", "0"),
        ("t-shirt", "t shirt"),
        ("red, white/blue", "red white blue"),
        ("1,000-ish", "1000ish"),
        ("3.5 p.m.", "3.5 pm"),
        ("10:30", "10:30"),
        ("dont know", "don't know"),
        ("couldnt've", "couldn't've"),
        ("its shed", "its shed"),
    ],
)
def test_normalising(written, expected):
    assert normalise(written) == expected


@pytest.mark.parametrize(
    ("prediction", "answers", "protocol", "score"),
    [
        ("Black.", ["black"] * 10, "official", 0),
        ("Black.", ["black"] * 9 + ["dark"], "official", 1),
        ("Black.", ["black"] * 10, "normalised", 1),
        ("none", ["0"] * 10, "official", 0),
        ("none", ["none"] * 10, "normalised", 1),
        ("surfing", ["surf"] * 2 + ["swim"] * 8, "stemmed", 0.6),
        ("cab", ["cab"] * 3 + ["taxi"] * 7, "a-okvqa", 1),
        ("Paris", ["paris"], "official", 1),
        ("", ["a"] * 9 + ["b"], "official", 0),
    ],
)
def test_protocols(prediction, answers, protocol, score):
    assert accuracy(prediction, answers, protocol) == pytest.approx(score)


def vqa_files(folder, prefix="v2_", **extra):
    questions = [{"question_id": 70, "image_id": 7, "question": "Is it red?"}]
    questions += [{"question_id": 71, "image_id": 7, "question": "What is he doing?"}]
    annotations = [
        {"question_id": name, "image_id": 7, "answer_type": kind, "question_type": "four"}
        | {"answers": [{"answer": answer, **extra}] * 10}
        for name, kind, answer in ((71, "other", "surf"), (70, "yes/no", "yes"))
    ]
    names = {"question_types": {"four": "Sports and Recreation"}}
    asking = {"data_subtype": "val2014", "questions": questions}
    return (
        save(folder / f"{prefix}OpenEnded_mscoco_val2014_questions.json", asking),
        save(folder / f"{prefix}mscoco_val2014_annotations.json", {"annotations": annotations, **names}),
    )


def test_either_vqa_file_leads_to_the_other_and_they_join_by_id(tmp_path):
    vqa_files(tmp_path, prefix="", raw_answer="other data")
    questions, annotations = vqa_files(tmp_path)
    rows = read(questions)
    assert rows == read(annotations)
    assert [(row.question_id, row.answers[0], row.type) for row in rows] == [
        ("70", "yes", "yes/no"),
        ("71", "surf", "other"),
    ]
    assert rows[0].image.name == "COCO_val2014_000000000007.jpg"
    annotations.unlink()
    assert read(questions, labelled=False)[0].answers == ()
    with pytest.raises(InputError, match="'answers' is missing"):
        read(questions)


def test_files_that_do_not_belong_together_are_refused(tmp_path):
    questions, annotations = vqa_files(tmp_path)
    whole = annotations.read_text()
    annotations.write_text(whole.replace('"image_id": 7', '"image_id": 8'))
    with pytest.raises(InputError, match="another image"):
        read(questions)
    annotations.write_text(whole.replace("71", "72"))
    with pytest.raises(InputError, match="'71' is not among"):
        read(questions)
    questions.unlink()
    with pytest.raises(InputError, match="questions file beside it"):
        read(annotations)


def test_results_are_scored_by_id_with_the_protocol_named(tmp_path, cli):
    questions, _ = vqa_files(tmp_path)
    results = [{"question_id": 71, "answer": "surf"}, {"question_id": 70, "answer": "Yes."}]
    report = foveal.evaluate("ask", questions, predictions=save(tmp_path / "results.json", results))
    assert (report["accuracy"], report["accuracy yes/no"], report["accuracy other"]) == (50, 0, 100)
    assert report["accuracy if always normalised"] == 100
    done = cli("eval", "ask", questions, "--predictions", save(tmp_path / "results.json", results[:1]))
    assert "50.00" in done.stdout and "official: " in done.stdout and "1 of 2 rows have no prediction" in done.stderr
    with pytest.raises(InputError, match="second prediction"):
        foveal.evaluate("ask", questions, predictions=save(tmp_path / "results.json", results * 2))


def test_ok_vqa_is_stemmed_and_reported_by_category(tmp_path):
    questions, _ = vqa_files(tmp_path, prefix="", raw_answer="surfing")
    results = save(tmp_path / "results.json", [{"question_id": 71, "answer": "surfing"}])
    report = foveal.evaluate("ask", questions, predictions=results)
    assert report["accuracy Sports and Recreation"] == 50 and report["protocol"].startswith("stemmed")


def test_a_okvqa_has_direct_answers_and_choices(tmp_path):
    row = {"split": "val", "image_id": 9, "question_id": "22Mex", "question": "What is he awaiting?"}
    row |= {"choices": ["train", "cab"], "correct_choice_idx": 1, "direct_answers": ["cab"] + ["ride"] * 9}
    data = save(tmp_path / "aokvqa_v1p0_val.json", [row])
    [found] = read(data)
    assert (found.image.name, found.choices[found.correct]) == ("000000000009.jpg", "cab")
    results = save(tmp_path / "results.json", {"22Mex": {"multiple_choice": "cab", "direct_answer": "cab"}})
    assert foveal.evaluate("ask", data, predictions=results)["accuracy"] == pytest.approx(100 / 3)
    assert foveal.evaluate("ask", data, predictions=results, choices=True)["accuracy"] == 100


def test_a_blank_choice_does_not_move_the_right_one(tmp_path):
    row = {"image": "a.jpg", "question": "What?", "choices": ["", "cab", "bus"], "correct": 1}
    [found] = read(save(tmp_path / "a.jsonl", row))
    assert (found.choices, found.correct, found.answers) == (("cab", "bus"), 0, ("cab",))
    with pytest.raises(InputError, match="'correct' must be a place"):
        read(save(tmp_path / "a.jsonl", row | {"correct": 0}))


def test_a_table_without_choices_may_have_its_own_column_named_correct(tmp_path):
    (path := tmp_path / "q.csv").write_text("image,question,answer,correct\na.jpg,What is it?,cat,yes\n")
    assert [(row.answers, row.correct) for row in read(path)] == [(("cat",), None)]


def test_kvqa_mixes_numbers_and_text_and_may_lack_types(tmp_path):
    image = {"imgPath": "KVQAimgs/5.jpg", "NamedEntities": ["Ada Lovelace"], "split": [3, 1, 1, 2, 1]}
    image |= {"Questions": ["How many?", "Born where?"], "ParaQuestions": ["Count them", "Birthplace?"]}
    image |= {"Answers": [1, "London"], "Type of Question": [["counting", "1-hop"], []]}
    data = save(tmp_path / "dataset.json", {"5": image})
    rows = read(data, split="test")
    assert [(row.answers, row.type) for row in rows] == [(("1",), "1-hop, counting"), (("London",), None)]
    assert rows[0].entities == (NamedEntity("Ada Lovelace"),)
    assert read(data, split="test-paraphrased")[1].question == "Birthplace?"
    results = save(tmp_path / "r.json", [{"image": "KVQAimgs/5.jpg", "question": "Born where?", "answer": "london"}])
    report = foveal.evaluate("ask", data, split="test", predictions=results)
    assert report["accuracy"] == 50 and report["protocol"].startswith("exact match")
    short = read(save(data, {"5": image | {"Type of Question": [["1-hop"]]}}), split="test")
    assert [row.type for row in short] == [None, None]  # nothing says which question lacks one
    with pytest.raises(InputError, match="2 questions, 2 paraphrases, 1 answers"):
        read(save(data, {"5": image | {"Answers": [1]}}))
