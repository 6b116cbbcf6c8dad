"""Credentials that nobody named are found by their form. Every key here is made up."""

import base64
import csv
import json
import random
from pathlib import Path

import pytest

from evalrunner.store import SECRETS, SecretLost, encode

DATA = Path(__file__).parents[1] / "data"
KEY = "Zq7DUMMYx4Kd9DUMMYw2Lp8DUMMYv5Rt"
HEX = "9f8e7d6c5b4a39281706f5e4d3c2b1a0"
LEAKS = [
    (f"Command '['tool', '--api-key', '{HEX}']' returned non-zero exit status 1.", HEX),
    (f"GET /login?next=x%3Fapi_key%3D{HEX}", HEX),
    ("<user>admin</user><password>dummy4flower9</password>", "dummy4flower9"),
    ("requests.get(url, auth=('admin', 'dummy4flower9'))", "dummy4flower9"),
    ('HTTPBasicAuth("admin", "dummy4flower9")', "dummy4flower9"),
    ("curl -sS -u admin:dummy4flower9 failed", "dummy4flower9"),
    (f"Command '['curl', '-H', 'X-Api-Key: {HEX}', '--user', 'admin:dummy4flower9']' failed", HEX),
    *((f"401 for {prefix}{KEY}.", KEY) for prefix in ("sk-ant-api03-", "sk-", "ghp_", "xoxb-1-2-", "AIza", "hf_")),
    ("denied: AKIA" + "DUMMY7DUMMY7DUMM", "DUMMY7"),
    ("got eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0." + KEY, KEY),
    (f"line\nsk-proj-{KEY}", KEY),
    (f"\x1b[31msk-proj-{KEY}\x1b[0m", KEY),
    (f"密钥sk-proj-{KEY}无效", KEY),
    (f"-----BEGIN RSA PRIVATE KEY-----\n{'MIIE' * 16}\n{KEY}\nab==\n-----END RSA PRIVATE KEY-----", KEY),
    (repr(f"-----BEGIN PRIVATE KEY-----\n{'MIIE' * 16}\n{KEY}"), KEY),
    ("cannot reach postgresql://app:DUMMYp@ss1@db:5432/shop", "ss1"),
    ("redis://:dummydummy@cache/0", "dummydummy"),
    (f"https://{HEX}@o1.ingest.example/2", HEX),
    (f"Max retries exceeded with url: /services/T000/B000/{KEY} (Caused by", KEY),
    (f"POST https://chat.example/api/webhooks/123456789/{KEY} 404", KEY),
    (f"https://api.example/bot123456789:AA{KEY}/send", KEY),
    (f"GET /v1/models?alt=json&key={HEX}&page=2", HEX),
    (f"https://blob.example/a.pdf?sv=2024&sig={KEY}%3D", KEY),
    (f"AccountName=x;AccountKey={KEY}==;Suffix=y", KEY),
    ("Server=db;User Id=sa;Password=dummyflowerdog;Encrypt=true", "dummyflowerdog"),
    ("host=db user=app password=Dummy!2024 dbname=x", "Dummy!2024"),
    (str({"Authorization": f"Bearer {HEX}", "Accept": "*/*"}), HEX),
    ("Authorization: Basic " + base64.b64encode(b"me:dummy-password").decode(), "bWU6ZHVtbXkt"),
    (str([(b"x-api-key", HEX.encode())]), HEX),
    (json.dumps(json.dumps({"client_secret": "dummy~4Kd9.w2Lp8"})), "4Kd9"),
    (f"Cookie: theme=dark; session={HEX}", HEX),
    (f"DD_APP_KEY={HEX}", HEX),
    ("apiKey: 0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0", "a5b6c7d8e9f0"),
    (f"Incorrect API key provided: {HEX}. You can find", HEX),
    (f"the token '{KEY}' has expired", KEY),
    (f"401 Unauthorized for {KEY}", KEY),
    (f"vault gave key {KEY}", KEY),
]
ORDINARY = [
    "['username', 'password', 'remember_me'], ['--password', '--host=db-1234.example'], <password>required</password>",
    "curl -u admin:$ADMIN_PASSWORD, or auth=('user', 'your_password')",
    "Your password is incorrect. Password: required. The key: understanding tokenization. A secret: happiness.",
    'client = OpenAI(api_key=os.environ["OPENAI_API_KEY"], token=get_token(), password=self.db_password)',
    "connect(password=given_value, secret=settings.SECRET_V2); api_key = apiKeyFromConfig2; key=lambda row: row",
    'export API_KEY="your-api-key-here" TOKEN=${TOKEN} SECRET=<secret> KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx',
    "Authorization: Bearer YOUR_ACCESS_TOKEN, or Bearer $TOKEN. Use Bearer authentication.",
    "postgres://user:password@localhost:5432/db, https://example.com:8080/a@b, ssh://git@example.com/x.git",
    f"cache key {HEX}, idempotency_key={HEX}, next_page_token={KEY}, key: {HEX}, commit {HEX}{HEX[:8]}",
    "Unauthorized (request id req_011CSHoEeqs5C35K2UUqR7Fy) in msg_01XFDUDYJgAACzvnptvVoYEL",
    "sk-learn-pipelines-for-beginners-2 and task-0123456789abcdefghijklmn and hf_hub_download_with_retries",
    f'{{"type": "thinking", "signature": "{KEY}{KEY}", "max_tokens": 100000000, "author": "{KEY}"}}',
    "KeyError: 'customer_id_2024'; the token expired 2024-05-15T15:00:00Z; boarding pass: AB12CD34EF",
    "https://example.com/docs/webhooks/getting-started-with-webhooks-v2 and key=reports/2024/Summary.pdf",
    "-----BEGIN PUBLIC KEY-----\n" + "MIIE" * 16,
]


@pytest.mark.parametrize(("text", "secret"), LEAKS)
def test_a_key_is_hidden_in_text_and_in_stored_lines_and_comes_back_from_the_case(text, secret):
    hidden = SECRETS.hide(text)

    assert secret not in hidden
    assert SECRETS.hide(hidden) == hidden
    assert json.loads(encode({"error": text})) == {"error": hidden}
    assert SECRETS.restored([hidden], {"input": text}) == [text]
    with pytest.raises(SecretLost):
        SECRETS.restored([hidden], {"input": "another case"})


def test_a_fields_name_counts_as_it_does_in_text():
    row = {"output": {"headers": {"X-Api-Key": HEX}, "password": "dummyflowerdog", "sha": HEX}}

    stored = json.loads(encode(row))

    assert json.dumps(stored).count("[hidden secret ") == 2
    assert stored["output"]["sha"] == HEX
    assert SECRETS.restored(stored, f"Log in with dummyflowerdog, or {HEX}.") == row


@pytest.mark.parametrize("text", ORDINARY)
def test_prose_code_placeholders_ids_and_hashes_are_left_alone(text):
    assert SECRETS.hide(text) == text


def test_real_conversations_and_attachments_are_left_alone():
    with (DATA / "banking77/test.csv").open(encoding="utf-8") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    texts += (DATA / "tau-bench/gpt-4o-airline-transcripts.jsonl").read_text("utf-8").splitlines()
    content = random.Random(0).randbytes(1_000_000)
    texts += [encoder(content).decode() for encoder in (base64.b64encode, base64.urlsafe_b64encode, base64.encodebytes)]

    assert [text[:100] for text in texts if SECRETS.hide(text) != text] == []


def test_an_answer_that_only_looks_like_a_marker_is_not_taken_for_one():
    answer = "Click [hidden text], or see [hidden MY_KEY]"

    assert SECRETS.restored(answer, "What does [hidden MY_KEY] mean?") == answer
