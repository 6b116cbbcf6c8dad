"""A proposer with no model: it describes each intent by the words that are most typical of its train messages."""

import json
import os
import re
from collections import Counter
from pathlib import Path

WORDS = 4  # more for each intent, in each round


def words(rows: list[dict]) -> Counter:
    """How many of the messages have each word."""
    return Counter(word for row in rows for word in sorted(set(re.findall("[a-z']+", row["input"].lower()))))


def line(intent: str, train: list[dict], length: int) -> str:
    own, everywhere = words([row for row in train if row["expected"] == intent]), words(train)
    typical = sorted(own, key=lambda word: own[word] ** 2 / (2 + everywhere[word]), reverse=True)
    return f"{intent}: {' '.join(typical[:length])}\n"


def propose(briefing: dict) -> None:
    path, length = Path(briefing["targets"][0]), WORDS * briefing["round"]
    intents = [text.partition(":")[0] for text in path.read_text(encoding="utf-8").splitlines() if text.strip()]
    lines = (line(intent, briefing["train"], length) for intent in dict.fromkeys(intents))
    path.write_text("".join(lines), encoding="utf-8")
    print(f"Each intent is described by the {length} words that are most typical of its train messages.")


if __name__ == "__main__":
    briefing = json.loads(Path(os.environ["EVALRUNNER_BRIEFING"]).read_text(encoding="utf-8"))
    if briefing["task"] == "propose":  # for a triage it prints nothing: it cannot judge a case
        propose(briefing)
