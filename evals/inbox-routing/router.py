"""Routes a message to the intent whose line in intents.txt matches it best, by BM25. No language model is involved."""

import math
import re
from collections import Counter
from pathlib import Path

K1, B = 1.2, 0.75


def words(text: str) -> list[str]:
    return re.findall("[a-z]+", text.lower())


def token(word: str) -> str:
    """Five letters make a crude stem: "arrived" and "arrival" meet."""
    return word[:5]


def index(intents: str) -> dict[str, dict[str, float]]:
    """For each `intent: description` line, what each of its tokens is worth."""
    lines = {line.split(":")[0]: Counter(map(token, words(line))) for line in intents.splitlines() if line.strip()}
    lines_with = Counter(term for counts in lines.values() for term in counts)
    mean_length = sum(counts.total() for counts in lines.values()) / len(lines)

    def weight(term: str, counts: Counter) -> float:
        rarity = math.log(1 + (len(lines) - lines_with[term] + 0.5) / (lines_with[term] + 0.5))
        return rarity * counts[term] * (K1 + 1) / (counts[term] + K1 * (1 - B + B * counts.total() / mean_length))

    return {intent: {term: weight(term, counts) for term in counts} for intent, counts in lines.items()}


def best_intent(weights: dict[str, dict[str, float]], message: str) -> str:
    terms = sorted(set(map(token, words(message))))
    scores = {intent: sum(worth.get(term, 0) for term in terms) for intent, worth in weights.items()}
    best = max(scores, key=scores.get)
    return best if scores[best] > 0 else "unknown"


WEIGHTS = index(Path(__file__).with_name("intents.txt").read_text(encoding="utf-8"))


def route(input: str) -> str:
    return best_intent(WEIGHTS, input)
