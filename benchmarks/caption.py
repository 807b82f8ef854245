"""The default captioner against untiled, batched transformers, from files to sentences, with models loaded."""

from PIL import Image
from timing import arguments, compare, empty_store, photos, quickest_dtype, seconds
from transformers import AutoModelForImageTextToText, AutoProcessor

from foveal.perception.hub import fetch
from foveal.perception.runtime.devices import cpu_streams, resolve_device
from foveal.perception.vlm import DEFAULT_VLM
from foveal.tasks.caption import caption

PROMPT = "<|im_start|>User:<image>Write a one-sentence caption for this image.<end_of_utterance>\nAssistant: A"


def transformers_captioner(device, batch):
    """Greedy decoding, stopped at the first full stop: less work than Foveal's beam search."""
    folder = fetch(DEFAULT_VLM).folder
    processor = AutoProcessor.from_pretrained(folder, do_image_splitting=False)
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=quickest_dtype(device)).to(device)
    stops = processor.tokenizer.convert_tokens_to_ids([".", "<end_of_utterance>"])

    def run(paths):
        captions = []
        for start in range(0, len(paths), batch):
            images = [[Image.open(path).convert("RGB")] for path in paths[start : start + batch]]
            inputs = processor(text=[PROMPT] * len(images), images=images, return_tensors="pt")
            tokens = model.generate(**inputs.to(device, model.dtype), max_new_tokens=32, eos_token_id=stops)
            captions += processor.batch_decode(tokens[:, inputs.input_ids.shape[1] - 1 :], skip_special_tokens=True)
        return captions

    return run


def main():
    parser = arguments(__doc__, count=32)
    parser.add_argument("--batch", type=int, default=8, help="the baseline's batch size")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    device, paths = resolve_device(options.device), photos(options.data, options.count)
    # Enough other images for Foveal to load its networks as it will use them.
    others = photos(options.data, min(options.count, 2 * cpu_streams()), skip=options.count)
    baseline = transformers_captioner(device, options.batch)
    baseline(others[:1])
    theirs = seconds(lambda: baseline(paths))
    with empty_store():
        caption(others, device=device)
        ours = seconds(lambda: caption(paths, device=device))
    compare(f"Caption, per image of {len(paths)}", "transformers", theirs / len(paths), ours / len(paths))


if __name__ == "__main__":
    main()
