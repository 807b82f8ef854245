"""The default answerer against untiled transformers, from a file to an answer, with models loaded."""

from functools import partial

from PIL import Image
from timing import arguments, compare, empty_cache, empty_store, photos, quickest_dtype, seconds
from transformers import AutoModelForImageTextToText, AutoProcessor

from foveal.data.read import read_rows
from foveal.data.rows import QuestionRow
from foveal.perception.hub import fetch
from foveal.perception.runtime.devices import resolve_device
from foveal.perception.vlm import DEFAULT_VLM
from foveal.perception.vlm.prompts import ANSWER_PROMPTS
from foveal.tasks.ask import ask


def transformers_answerer(device):
    """Greedy decoding, stopped at the first full stop."""
    folder = fetch(DEFAULT_VLM).folder
    processor = AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=quickest_dtype(device)).to(device)
    stops = processor.tokenizer.convert_tokens_to_ids([".", "<end_of_utterance>"])

    def run(path, question):
        text = f"<|im_start|>User:<image>{question}{ANSWER_PROMPTS.text}<end_of_utterance>\nAssistant:"
        inputs = processor(text=[text], images=[[Image.open(path).convert("RGB")]], return_tensors="pt")
        tokens = model.generate(**inputs.to(device, model.dtype), max_new_tokens=16, eos_token_id=stops)
        return processor.decode(tokens[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

    return run


def main():
    parser = arguments(__doc__, count=15)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    device, count = resolve_device(options.device), options.count
    *paths, spare = photos(options.data, count + 1)
    # Few of the full-size photos have two questions, so each is asked two that were written about others.
    rows = read_rows(options.data / "coco" / "questions.val.jsonl", QuestionRow)
    asked = [(path, *(row.question for row in rows[2 * at : 2 * at + 2])) for at, path in enumerate(paths)]
    baseline = transformers_answerer(device)
    baseline(spare, "What is this?")
    theirs = sum(seconds(partial(baseline, path, question)) for path, question, _ in asked)
    with empty_store() as scratch:
        empty_cache(scratch)
        ask(spare, "How many people are there?", device=device)
        times = [[seconds(partial(ask, path, text, device=device)) for text in texts] for path, *texts in asked]
    first, second = (sum(column) / count for column in zip(*times, strict=True))
    compare(f"A first question, per image of {count}", "transformers", theirs / count, first)
    compare("A second question", "the first", first, second)


if __name__ == "__main__":
    main()
