"""What the two prompt tuners share."""

import json

from safetensors.numpy import save_file

WARM_UP = 10  # steps


def learning_rate(peak, step, steps):
    return peak * min((step + 1) / WARM_UP, 1 - step / steps)


def save_prompt(prompts, checkpoint, vectors, rows):
    """Other checkpoints' prompts stay, and so their images stay listed."""
    save_file(prompts.vectors | {checkpoint: vectors}, prompts.weights)
    names = {*json.loads(prompts.images.read_bytes()), *(row.image.name for row in rows)}
    prompts.images.write_text(json.dumps(sorted(names), indent=0) + "\n")
