import csv
import json
from pathlib import Path

import pytest

from evalrunner.build.redaction import Redactor

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("mail jo.o'neil+x@mail.example.co.uk.", "mail [EMAIL_1]."),
        ("ring (415) 555-2671 or +44 20 7946 0958", "ring [PHONE_1] or [PHONE_2]"),
        ("my phone number is 555-123-4567", "my phone number is [PHONE_1]"),
        ("it was 555-123-4567, I think", "it was [PHONE_1], I think"),
        ("pay with 4111 1111 1111 1111 12/28", "pay with [CARD_1] 12/28"),
        ("order 2024 4111-1111-1111-1111", "order 2024 [CARD_1]"),
        ("amex 3782 822463 10005.", "amex [CARD_1]."),
        ("send to GB82 WEST 1234 5698 7654 32 today please", "send to [ACCOUNT_1] today please"),
        ("account number 31926819, sort code 60-16-13", "account number [ACCOUNT_1], sort code [ACCOUNT_2]"),
        ("I am 536-90-4399", "I am [ACCOUNT_1]"),
        ("use sk-ant-api03-" + "aB3" * 20 + " now", "use [KEY_1] now"),
        ("AKIA" + "IOSFODNN7EXAMPLE and ghp_" + "a1" * 18, "[KEY_1] and [KEY_2]"),
        ("jwt eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl.", "jwt [KEY_1]."),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY-----\nok", "[KEY_1]\nok"),
        ("my password is hunter22.", "my password is [KEY_1]."),
        ("请" * 70 + "jo@example.com谢谢", "请" * 70 + "[EMAIL_1]谢谢"),
        ("张三@例子.公司, иван@почта.рф", "[EMAIL_1], [EMAIL_2]"),
        ("电话555-123-4567，密钥sk-ant-api03-" + "aB3" * 20, "电话[PHONE_1]，密钥[KEY_1]"),
        ("\uff14" + "\uff11" * 15 + " or 4111\u20131111\u20131111\u20131111", "[CARD_1] or [CARD_1]"),
        ("declined.4111111111111111 so ring.555-123-4567", "declined.[CARD_1] so ring.[PHONE_1]"),
        ("a log\\nsk-ant-api03-" + "aB3" * 20, "a log\\n[KEY_1]"),
        ("postgres://app:s3cret@db/x", "postgres://app:[KEY_1]@db/x"),
    ],
)
def test_personal_data_is_replaced_whole(text, redacted):
    assert Redactor().redact(text) == redacted
    assert Redactor().redact(redacted) == redacted


def test_a_value_has_one_marker_however_it_is_spelt_and_wherever_it_is():
    arguments = json.dumps({"card": 4111111111111111, "note": "to\nJo@Example.com", "account_no": "77-1234"})
    record = {
        "text": "jo@example.com, not al@example.com; +1 415 555 2671; 4111-1111-1111-1111; it is 77-1234",
        "call": {"arguments": arguments},
        "owners": {"jo@example.com": {"phone": "(415) 555-2671", "price": 1.5}},
    }

    redacted = Redactor().redact(record)

    assert redacted["text"] == "[EMAIL_1], not [EMAIL_2]; [PHONE_1]; [CARD_1]; it is [ACCOUNT_1]"
    assert json.loads(redacted["call"]["arguments"]) == {
        "card": "[CARD_1]",
        "note": "to\n[EMAIL_1]",
        "account_no": "[ACCOUNT_1]",
    }
    assert redacted["owners"] == {"[EMAIL_1]": {"phone": "[PHONE_1]", "price": 1.5}}


def test_a_fields_name_says_what_it_holds():
    record = {"Account #": "31926819", "phone_2": "555 1234", "tel": 301234567, "pwd": "abc", "account": "premium"}

    redacted = Redactor().redact(record)

    assert list(redacted.values()) == ["[ACCOUNT_1]", "[PHONE_1]", "[PHONE_2]", "[KEY_1]", "premium"]


def test_a_wide_pattern_leaves_a_conversation_whole():
    message = {"role": "user", "content": [{"type": "text", "text": "jo"}]}

    assert Redactor([r"[a-z]+"]).redact(message) == {
        "role": "user",
        "content": [{"type": "text", "text": "[REDACTED_1]"}],
    }


def test_real_text_without_personal_data_is_left_alone():
    with (DATA / "banking77/test.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    texts += [
        "on 2024-05-15 15:00:00 flight HAT056 cost $1,234,567.89",
        "my password is incorrect",
        "pi 3.14159265358979",
    ]

    assert Redactor().redact(texts) == texts
