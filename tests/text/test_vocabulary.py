from foveal.text.vocabulary import END, PAD, UNKNOWN, Vocabulary


def test_rare_words_are_unknown_and_decoding_stops_at_the_end_token():
    vocabulary = Vocabulary.build([["b", "a", "rare"], ["a", "b", "b"]], min_count=2)
    assert vocabulary.words == ("b", "a") and vocabulary.encode(["rare"]) == [UNKNOWN]
    assert vocabulary.decode([*vocabulary.encode(["a", "b"]), PAD, END, 4]) == ["a", "b"]
