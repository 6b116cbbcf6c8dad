import csv
import json
import re
from pathlib import Path

import pytest

from evalrunner.authoring.redaction import Redactor

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize(
    ("text", "redacted"),
    [
        ("mail jo.o'neil+x@mail.example.co.uk.", "mail [EMAIL_1]."),
        ("ring (415) 555-2671 or +44 20 7946 0958", "ring [PHONE_1] or [PHONE_2]"),
        ("my phone number is 555-123-4567", "my phone number is [PHONE_1]"),
        ("it was 555-123-4567, I think", "it was [PHONE_1], I think"),
        ("pay with 4111 1111 1111 1111 12/28", "pay with [CARD_1] [EXPIRY_1]"),
        ("4111111111111111 12/28 123", "[CARD_1] [EXPIRY_1] [CVV_1]"),
        ("the 3 digits on the back are 482", "the 3 digits on the back are [CVV_1]"),
        ("exp 04/29 cvv 731", "exp [EXPIRY_1] cvv [CVV_1]"),
        (
            "my card expires in April 2029, the security code is 0731.",
            "my card expires in [EXPIRY_1], the security code is [CVV_1].",
        ),
        ("Visa, expiry date: 4/2029, CVC2: 731", "Visa, expiry date: [EXPIRY_1], CVC2: [CVV_1]"),
        ("from 203.0.113.7:443, 10.0.0.5 and IP 1.2.3.4.", "from [IP_1]:443, [IP_2] and IP [IP_3]."),
        ("at [2001:db8::8a2e:370:7334]:80, fe80::1 or ::ffff:192.0.2.1.", "at [[IP_1]]:80, [IP_2] or [IP_3]."),
        ("IPv6:2001:0db8:85a3:0000:0000:8a2e:0370:7334", "IPv6:[IP_1]"),
        ("my password is sunflowerdog but it fails", "my password is [KEY_1] but it fails"),
        ("I changed my password to tigerlily! pw: Tr0ub4dor&3", "I changed my password to [KEY_1] pw: [KEY_2]"),
        (
            "the password for my account was 'correct horse'; PIN is 4821",
            "the password for my account was '[KEY_1]'; PIN is [KEY_2]",
        ),
        ("I used password Summer2024", "I used password [KEY_1]"),
        ("see https://shop.example/reset-password?token=abcdef.", "see [LINK_1]."),
        ("(https://shop.example/auth/magic/9f8e7d6c5b4a) fails", "([LINK_1]) fails"),
        ("shop.example/reset/MQ/c5x2ab-9f8e7d6c5b4a3928/", "[LINK_1]"),
        ("the reset link is https://l.example/aB3xK9qZ", "the reset link is [LINK_1]"),
        ("I was born on 4th of July, 1980; DOB: 1990-01-02", "I was born on [BIRTH_DATE_1]; DOB: [BIRTH_DATE_2]"),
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


DENNIS = {"Requester": "Dennis Boone", "Address": "1777 Kramer Court, Springfield, IL 62704", "DOB": "12/04/1978"}


def redacted_among(rows, text):
    """The text belongs to the first row."""
    redactor = Redactor()
    for row in rows:
        redactor.people.learn(row)
    return redactor.redact(text, rows[0])


@pytest.mark.parametrize(
    ("row", "text", "redacted"),
    [
        (DENNIS, "BOONE, Dennis; dennis; Mr. Boone's", "[NAME_1]; [NAME_1]; Mr. [NAME_1]'s"),
        (
            DENNIS,
            "1777 kramer ct. or Kramer Court, in springfield (62704)",
            "[ADDRESS_1]. or [ADDRESS_1], in [ADDRESS_1] ([ADDRESS_1])",
        ),
        (
            DENNIS,
            "1978-12-04, Dec 4th, 1978, 12 April 1978, 4.12.78, 04-DEC-78 or December 4",
            "@, @, @, @, @ or @".replace("@", "[BIRTH_DATE_1]"),
        ),
        (DENNIS, "ordered 12/04/2024 or 5 December 1978", "ordered 12/04/2024 or 5 December 1978"),
        (
            {"Full name": "José O'Neil-Núñez"},
            "jose nunez, or Ms O\u2019Neil-Núñez",
            "[NAME_1], or Ms O\u2019[NAME_1]",
        ),
        ({"Name": "Jean-Luc Marchand"}, "thanks jean-luc, or @jeanmarchand", "thanks [NAME_1], or @[NAME_1]"),
        ({"Address": "14 Elmwood Crescent, Leeds"}, "I left 14 Elmwood Cres.", "I left [ADDRESS_1]."),
        ({"Name": "张伟"}, "我是张伟，你好", "我是[NAME_1]，你好"),
        ({"From": "Ada Quill <aq@example.com>"}, "ada", "[NAME_1]"),
        (
            {"Name": "Will Price"},
            "Will you cut the price? I will pay. Thanks, Will",
            "Will you cut the price? I will pay. Thanks, [NAME_1]",
        ),
        ({"First Name": "Bill", "Last Name": "May"}, "I may pay the bill. bill may", "I may pay the bill. [NAME_1]"),
        (
            {"Name": "Ada Quill"},
            "For Dennis, or dennis boone of Kramer Court, Springfield",
            "For [NAME_1], or [NAME_1] of [ADDRESS_1], Springfield",
        ),
    ],
)
def test_what_a_column_says_of_a_person_is_replaced_in_any_spelling(row, text, redacted):
    assert redacted_among([row, DENNIS], text) == redacted


@pytest.mark.parametrize(
    "header",
    ["Requester name", "requester.name", "customerName", "Contact: Full Name", "SuppliedName", "Assignee", "Reporter",
     "Custom field (Customer Name)", "user_name", "LASTNAME", "Billing Name", "caller", "Nachname", "Name (First)"],
)  # fmt: skip
def test_the_usual_headers_of_names_are_known(header):
    assert redacted_among([{header: "Quill"}], "I am Quill") == "I am [NAME_1]"


@pytest.mark.parametrize(
    "header", ["Ship Address", "Mailing Street", "billing_address_line_1", "Address 2", "Mailing Address", "ship_to"]
)
def test_the_usual_headers_of_addresses_are_known(header):
    assert redacted_among([{header: "9 Oak Lane"}], "to 9 Oak Ln") == "to [ADDRESS_1]"


@pytest.mark.parametrize("gap", [", ", "\n", " "])
def test_an_address_that_starts_with_the_name_before_it_keeps_its_own_marker(gap):
    text = f"Signed Maria Lopez{gap}maria.k@example.com today"

    assert redacted_among([{"customer_name": "Maria Lopez"}], text) == f"Signed [NAME_1]{gap}[EMAIL_1] today"


def test_the_names_of_things_are_left_alone():
    headers = ["product_name", "tool name", "Company Name", "filename", "Group name", "Email address", "Model Name"]
    row = dict.fromkeys(headers, "Aurora Lamp") | {"Assignee": "Lamp Team", "customer": "where is my lamp?"}
    row["messages"] = [{"role": "assistant", "content": [{"type": "tool_use", "name": "Aurora", "input": {}}]}]

    assert redacted_among([row], row) == row


def test_a_person_in_a_tools_result_is_replaced_in_the_whole_conversation():
    found = json.dumps({"name": {"first_name": "Omar", "last_name": "Rossi"}, "dob": "1970-06-06"})
    messages = [{"role": "user", "content": "omar here, 6 June 1970"}, {"role": "tool", "content": found}]

    assert not re.search("(?i)omar|rossi|1970", json.dumps(Redactor().redact(messages)))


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
        "My password is not working. The password was reset, the password is too short. Password: required",
        "the password is definitely right; password reset fails; password doesn't work; my password isn't accepted",
        "version 10.15.7.1, v2.140.3.1, app 4.2.0.1, Chrome/120.0.60.71, upgraded to 110.5.2.1, 1.2.3.4.5",
        "at 12:30:45 std::vector, Face::add, x[1::2] and 00:1a:2b:3c:4d:5e",
        "the coupon expires 04/29",
        "my card expired on 12/03/2024",
        "https://help.example/articles/360001234567-reset-your-password and https://shop.example/login?next=orders",
        "pi 3.14159265358979",
    ]

    assert Redactor().redact(texts) == texts
