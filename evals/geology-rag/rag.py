"""A RAG app with no model. It ranks passages by the rare words that they share with the question."""

import json
import math
import re
from collections import Counter
from pathlib import Path

PASSAGES = [json.loads(line) for line in Path(__file__).with_name("passages.jsonl").read_bytes().splitlines()]


def words(text):
    return set(re.findall(r"\w+", text.lower()))


PASSAGES_WITH = Counter(word for passage in PASSAGES for word in words(passage["text"]))


def overlap(question, text):
    return math.fsum(math.log(len(PASSAGES) / PASSAGES_WITH[word]) for word in words(question) & words(text))


def ask(input):
    sources = sorted(PASSAGES, key=lambda passage: -overlap(input, passage["text"]))[:3]
    return {"text": sources[0]["text"], "sources": sources}  # a model would write the answer from all three
