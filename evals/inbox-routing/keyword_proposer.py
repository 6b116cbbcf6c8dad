"""A proposer with no model: it adds to each intent the words that best tell its misrouted train messages apart."""

import json
import os
import random
import re
from collections import Counter
from pathlib import Path

KEYWORDS = 3  # for one intent in one round


def words(text: str) -> set[str]:
    return set(re.findall("[a-z]+", text.lower()))


def tokens(text: str) -> set[str]:
    """As router.py sees them."""
    return {word[:5] for word in words(text)}


def keywords(line: str, train: list[dict]) -> list[str]:
    """Words of the intent's misrouted messages that it lacks, and that are more its own than any other intent's."""
    intent, known = line.split(":")[0], tokens(line)
    own, other, missed = Counter(), Counter(), Counter()
    for row in train:
        (own if row["expected"] == intent else other).update(tokens(row["input"]))
        if row["expected"] == intent and row["score"] < 1:
            missed.update(words(row["input"]))
    worth = {
        word: count * own[word[:5]] / (1 + other[word[:5]])
        for word, count in missed.items()
        if len(word) > 2 and word[:5] not in known and own[word[:5]] > other[word[:5]]
    }
    return sorted(sorted(worth), key=worth.get, reverse=True)[:KEYWORDS]


def propose(briefing: dict) -> None:
    path = Path(briefing["targets"][0])
    lines = path.read_text(encoding="utf-8").splitlines()
    added = {line: found for line in lines if (found := keywords(line, briefing["train"]))}
    if briefing["history"] and briefing["history"][-1]["decision"] != "kept":  # all at once did not work: try half
        half = random.Random(briefing["round"]).sample(sorted(added), (len(added) + 1) // 2)
        added = {line: added[line] for line in half}
    path.write_text("".join(" ".join([line, *added.get(line, [])]) + "\n" for line in lines), encoding="utf-8")
    print(f"Misrouted messages use words that {len(added)} of the intents lack, so those are added as keywords.")


if __name__ == "__main__":
    briefing = json.loads(Path(os.environ["EVALRUNNER_BRIEFING"]).read_text(encoding="utf-8"))
    if briefing["task"] == "propose":  # for a triage it prints nothing: it cannot judge a case
        propose(briefing)
