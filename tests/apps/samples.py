import json
from pathlib import Path

SAMPLES = json.loads((Path(__file__).parents[1] / "data/dialects/samples.json").read_bytes())
CONVERSATIONS, CUT_OFF, STREAMS = SAMPLES["conversations"], SAMPLES["cut_off"], SAMPLES["streams"]


def damaged(value, chance):
    """A copy in which some keys are gone and some values have another type."""
    if chance.random() < 0.06:
        return chance.choice([None, 7, "", "x", [], {}, [[]], [None], {"type": []}, True])
    if isinstance(value, dict):
        return {key: damaged(item, chance) for key, item in value.items() if chance.random() > 0.04}
    return [damaged(item, chance) for item in value] if isinstance(value, list) else value
