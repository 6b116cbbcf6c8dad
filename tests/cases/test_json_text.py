import json

import pytest

from evalrunner.cases.json_text import loads

TEXTS = [
    *('{"a": 1, "a": 2.0}', "123456789012345678901234567890", "-0.0", "1e999", "[NaN, -Infinity]", "0.1e-400"),
    *('"é 你好 🙂"', '"\\ud83d"', '"\ud83d"', ' \n{"a": []} ', "9007199254740993", "1.0000000000000002"),
]


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
def test_the_quick_parser_gives_what_the_standard_one_does(text):
    assert repr(loads(text)) == repr(json.loads(text))


@pytest.mark.parametrize("text", ["", "{", "[1,]", '"a\nb"', "01", "{} {}"])
def test_it_refuses_the_same_with_the_same_message(text):
    with pytest.raises(json.JSONDecodeError, match="line 1 column"):
        loads(text)
