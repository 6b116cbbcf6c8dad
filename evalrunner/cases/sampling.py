"""For sampling and splitting cases: stratified samples, and near-duplicates, which are found in linear time."""

import hashlib
import random
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations, count
from typing import TypeVar

from evalrunner.records import Case

T = TypeVar("T")
LONGEST_LABEL = 60
SEED_COLUMN = "seed_case"  # of a synthetic case: the id of the case that it is a variation of


def stratum(case: Case) -> str:
    """The first tag, else the expected value if it is short enough to be a label."""
    if case.tags:
        return case.tags[0]
    return case.expected if isinstance(case.expected, str) and len(case.expected) <= LONGEST_LABEL else ""


def stratified_sample(cases: Sequence[Case], n: int, seed: int) -> list[Case]:
    """`n` cases in their own order. Every case is equally likely, and each stratum is within one of its share.

    The choice depends on the seed and the ids, not on the order of the rows.
    """
    if n >= len(cases):
        return list(cases)

    def rank(name: str) -> bytes:
        return hashlib.sha256(f"{seed}:{name}".encode()).digest()

    lined_up = sorted(cases, key=lambda case: (rank(stratum(case)), rank(case.id)))
    offset = int(random.Random(seed).random() * len(cases))
    chosen = {lined_up[(offset + step * len(cases)) // n].id for step in range(n)}
    return [case for case in cases if case.id in chosen]


def joined(parts: Sequence[list[T]], pairs: Iterable[tuple[int, int]]) -> list[list[T]]:
    """Joins the parts that are linked by pairs of their indexes, directly or through others. The order is kept."""
    parents = list(range(len(parts)))

    def root(n: int) -> int:
        while parents[n] != n:
            parents[n] = parents[parents[n]]
            n = parents[n]
        return n

    for first, second in pairs:
        parents[root(second)] = root(first)
    groups: dict[int, list[T]] = defaultdict(list)
    for n, part in enumerate(parts):
        groups[root(n)] += part
    return list(groups.values())


SIMILARITY = 0.75  # shared words over all words
RAREST = 4  # a text is indexed by the pairs among this many of its rarest words
COMPARED = 3  # a text is compared with this many earlier ones for each such pair
FEWEST_FOR_BOILERPLATE = 20  # with fewer texts, no word counts as boilerplate

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces: each character counts as a word
_SIGNS = "+*/=<>^%"  # each of these counts as a word too
_WORD = re.compile(rf"[^\W{_UNSPACED}]+|[{_UNSPACED}{_SIGNS}]")
_TO_SPACES = {code: " " for code in range(128) if not _WORD.match(chr(code))}


def _words_in(text: str) -> list[str]:
    if not text.isascii():
        return _WORD.findall(text)
    for sign in _SIGNS:  # the same result, several times faster
        if sign in text:
            text = text.replace(sign, f" {sign} ")
    return text.translate(_TO_SPACES).split()


def near_duplicate_groups(texts: Iterable[str]) -> list[list[int]]:
    """Groups of two or more indexes whose texts share most of their words, whatever the case and punctuation."""
    same_words: dict[int, list[int]] = defaultdict(list)  # by a hash, since the words would be a copy of every text
    numbers: dict[str, int] = defaultdict(count().__next__)  # which take half the memory of references to the words
    distinct_words = []
    for index, text in enumerate(texts):
        words = _words_in(text.casefold())
        if (key := hash(" ".join(words) or text)) not in same_words:
            distinct_words.append(array("I", map(numbers.__getitem__, set(words or text.split()))))
        same_words[key].append(index)
    members = list(same_words.values())
    groups = joined(members, _similar_pairs(_ranked_words(distinct_words, list(numbers))))
    return sorted(sorted(group) for group in groups if len(group) > 1)


def _ranked_words(texts: Sequence[Sequence[int]], spellings: list[str]) -> list[tuple[int, Sequence[int]]]:
    """For each text, its number of distinct words, and those that another text has too, rarest first.

    Words that most texts have are left out, or cases made from one template would all be alike.
    """
    counts = Counter(chain.from_iterable(texts))
    most = len(texts) // 2 if len(texts) >= FEWEST_FOR_BOILERPLATE else len(texts)
    boilerplate = {word for word, uses in counts.items() if uses > most}
    shared = sorted((uses, spellings[word], word) for word, uses in counts.items() if 1 < uses <= most)
    ranks = {word: rank for rank, (*_, word) in enumerate(shared)}
    word_sets = (set(words) - boilerplate for words in texts)
    return [(len(words), array("I", sorted([ranks[word] for word in words if word in ranks]))) for words in word_sets]


def _similar_pairs(texts: list[tuple[int, Sequence[int]]]) -> Iterator[tuple[int, int]]:
    """Similar texts have some pair of their rarest words in common, so only those are compared."""
    latest: dict[tuple[int, int], tuple[int, ...]] = {}
    for n, (size, words) in enumerate(texts):
        spare = int(len(words) - SIMILARITY * size + 1)  # one more than the words that a similar text may lack
        if spare < 1:
            continue
        candidates: set[int] = set()
        for key in combinations(words[: min(spare + 1, RAREST)], 2):
            earlier = latest.get(key, ())
            candidates.update(earlier)
            latest[key] = (n, *earlier[: COMPARED - 1])
        own = set(words)
        for other in candidates:
            other_size, other_words = texts[other]
            common = len(own.intersection(other_words))
            if common >= SIMILARITY * (size + other_size - common):
                yield other, n
