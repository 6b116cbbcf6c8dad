import json
from pathlib import Path

SAMPLES = json.loads((Path(__file__).parents[1] / "data/dialects/samples.json").read_bytes())
CONVERSATIONS, CUT_OFF, STREAMS = SAMPLES["conversations"], SAMPLES["cut_off"], SAMPLES["streams"]
