import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from evalrunner.errors import FatalError, InputError
from evalrunner.llm import Endpoint, Gateway, efforts_of, same_model, strength
from evalrunner.llm.connection import open_client
from evalrunner.llm.credentials import NO_KEY, explicit_key, withheld_headers
from evalrunner.settings import Limits, Price
from evalrunner.store import SECRETS
from tests.fake_api import KEY, OPENAI_KEY, error_event, thinking


@pytest.fixture
def clouds(monkeypatch):
    """Explicit fake credentials, so that no cloud library goes looking for real ones."""
    variables = {
        "CLOUD_KEY": KEY,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": "fake-aws-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "us-east-1",
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "project",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("platform", "path", "key", "model", "input_rate"),
    [
        ("bedrock", "", "CLOUD_KEY", "global.anthropic.claude-opus-5-6", 4),
        ("bedrock", "", None, "us.anthropic.claude-opus-5-6", 4.4),
        ("bedrock", "", None, "global.anthropic.claude-sonnet-4-6", 3),
        ("bedrock-mantle", "", None, "anthropic.claude-haiku-5-5", 0.11),
        ("vertex", "/v1", "CLOUD_KEY", "claude-haiku-4-5@20251001", 1),
        ("foundry", "", "CLOUD_KEY", "claude-opus-5-6", 4),
    ],
)
def test_each_cloud_streams_retries_and_is_priced(api, clouds, ask, question, platform, path, key, model, input_rate):
    api.script({"hi": [error_event(), thinking("hm", "hello there")]})
    endpoint = Endpoint("claude", api.url + path, key, platform)

    retried, clean = [ask(question(endpoint=endpoint, model=model)) for _ in range(2)]

    assert (retried.text, retried.attempts, api.requests[0]["model"]) == ("hello there", 2, model)
    assert clean.cost_usd == pytest.approx((1 + 4 * 5) * input_rate / 1e6)
    assert "fake-aws-secret" not in SECRETS.hide("fake-aws-secret")


def test_a_cloud_that_is_not_set_up_stops_the_run_with_the_cause(api, ask, question, monkeypatch):
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", KEY)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")

    with pytest.raises(FatalError, match="cannot use bedrock: No AWS region"):
        ask(question(endpoint=Endpoint("claude", api.url, platform="bedrock")))


def test_a_server_of_ones_own_gets_nothing_that_is_meant_for_openai(api, ask, question, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-private")
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "admin-private")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "authorization: Bearer private\nX-Gateway: private")

    completion = ask(question(endpoint=Endpoint("openai", f"{api.keyless_url}/v1"), model="gpt-5"))

    sent = str(list(api.headers[0].items()))
    assert OPENAI_KEY not in sent
    assert "private" not in sent
    assert completion.cost_usd is None


@pytest.mark.parametrize(
    ("url", "gets_them"),
    [
        ("https://api.anthropic.com/", True),
        ("https://gateway.example/claude", True),
        ("http://localhost:8080", True),
        ("http://api.anthropic.com", False),
        ("https://api.anthropic.com.example", False),
        ("https://other.example/anthropic", False),
    ],
)
def test_claude_credentials_are_only_for_the_hosts_that_they_were_set_for(url, gets_them, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://gateway.example")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "anthropic-beta: new\nX-Gateway-Key: private")

    found = explicit_key(Endpoint("claude", url)), withheld_headers(Endpoint("claude", url))  # nothing is sent

    assert found == ((None, []) if gets_them else (NO_KEY, ["X-Gateway-Key"]))


def test_another_host_gets_no_claude_key_and_is_reached_through_the_proxy(api, ask, question, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", api.url)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "authorization: Bearer private\nX-Api-Key: private")

    ask(question(endpoint=Endpoint("claude", "http://models.invalid/keyless")))

    sent = str(list(api.headers[0].items()))
    assert KEY not in sent and "private" not in sent


def test_a_call_to_this_machine_goes_through_no_proxy(api, ask, question, provider, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:0")

    assert ask(question("hi", provider)).text == "ok"


def test_api_key_env_names_the_key_for_a_server_of_ones_own(api, ask, question):
    assert ask(question(endpoint=Endpoint("openai", f"{api.url}/v1", "OPENAI_API_KEY"))).text == "ok"


def test_a_base_url_needs_no_key(api, ask, question, provider, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.delenv("OPENAI_API_KEY")
    url = api.keyless_url + ("/v1/" if provider == "openai" else "")

    assert ask(question(endpoint=Endpoint(provider, url))).text == "ok"


@pytest.mark.parametrize(
    ("endpoint", "variable"),
    [
        (Endpoint(), "ANTHROPIC_API_KEY"),
        (Endpoint("openai"), "OPENAI_API_KEY"),
        (Endpoint("openai", "http://127.0.0.1:0", "MINE"), "MINE"),
        (Endpoint(platform="vertex"), "CLOUD_ML_REGION"),
        (Endpoint(platform="foundry"), "ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
def test_missing_credentials_are_named_before_any_call(endpoint, variable):
    with pytest.raises(InputError, match=f"{variable} is not set"):
        Gateway(Limits(), {}).check_credentials(endpoint)


@pytest.mark.parametrize(
    ("model", "effort", "params", "cause"),
    [
        ("claude-haiku-4-5-20251001", "low", {}, "takes no effort"),
        ("global.anthropic.claude-opus-4-6-v1", "xhigh", {}, 'no effort "xhigh"'),
        ("claude-opus-5-6", None, {"temperature": 0}, 'rejects "temperature"'),
        ("claude-opus-5-6", None, {"stop_sequence": ["x"]}, 'did you mean "stop_sequences"'),
        ("claude-opus-5-6", None, {"thinking": {"budget_tokens": 2000}}, "budget_tokens"),
        ("claude-opus-5-6", None, {"tool_choice": {"type": "any"}}, "cannot be forced"),
        ("claude-opus-5-6", None, {"output_config": "low"}, "must be an object"),
        ("claude-opus-5-6", "low", {"output_config": {"effort": "max"}}, "set twice"),
        ("local", None, {"max_tokens": 9}, "cannot hold"),
        ("local", None, {"n": 3}, "use repeats"),
        ("claude-opus-5-6", None, {"fallbacks": [{"model": "claude-opus-5"}]}, "another model would answer"),
    ],
)
def test_settings_that_the_api_would_reject_are_refused(model, effort, params, cause):
    [found] = Gateway(Limits(), {}).check(Endpoint(), model, effort, params)

    assert cause in found


def test_a_model_that_is_not_known_is_let_through_unless_it_needs_a_price_or_batches(tmp_path):
    local = Endpoint("openai", "http://127.0.0.1:0/v1")
    prices = {"mine": Price(input=0, output=0)}

    assert Gateway(Limits(), {}).check(Endpoint(), "mine", "low", {"temperature": 0}) == []
    assert Gateway(Limits(budget_usd=1), prices).check(local, "mine", "minimal") == []
    assert "price of mine" in Gateway(Limits(budget_usd=1), {}).check(local, "mine", None)[0]
    assert "no Message Batches" in Gateway(Limits(), {}, batch_folder=tmp_path).check(local, "mine", None)[0]
    assert "login" in Gateway(Limits(), {}).check(Endpoint("openai", "http://me:secret@127.0.0.1:0"), "mine", None)[0]
    assert "http://" in Gateway(Limits(), {}).check(Endpoint("openai", "localhost:80"), "mine", None)[0]


def test_checking_imports_no_sdk():
    code = """if True:
        import sys
        from evalrunner.llm import Endpoint, Gateway
        from evalrunner.settings import Limits
        for provider in "claude", "openai":
            Gateway(Limits(), {}).check(Endpoint(provider), "claude-opus-5-6", "low")
            Gateway(Limits(), {}).check_credentials(Endpoint(provider, "http://127.0.0.1:0"))
        assert not {"anthropic", "openai", "aiohttp", "genai_prices"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[2])


def test_models_are_recognised_under_their_other_names():
    assert same_model("claude-haiku-4-5", "claude-haiku-4-5-20251001")
    assert same_model("us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5@20251001")
    assert same_model("gpt-5", "gpt-5-2025-08-07")
    assert same_model("openai-chat:gpt-5", "gpt-5-2025-08-07")
    assert not same_model("llama3:8b", "qwen3:8b")
    assert not same_model("claude-opus-5", "claude-opus-5-6")
    assert not same_model("claude-haiku-4-5-20251001", "claude-haiku-4-5-20260101")
    assert strength("claude-haiku-5-5") < strength("claude-sonnet-5-6") < strength("claude-fable-5-2")
    assert (strength("gpt-5"), efforts_of("gpt-5")) == (None, None)


def test_no_request_describes_this_machine(api, ask, question, provider):
    """It rests on the SDKs' `platform_headers`, which they do not document."""
    ask(question(provider=provider))

    sent = {name.lower() for name in api.headers[0]}
    assert "user-agent" in sent and sent.isdisjoint({"x-stainless-os", "x-stainless-arch", "x-stainless-runtime"})


def test_each_call_has_its_own_body_and_offers_only_what_httpx_can_unpack(api, ask_all, question, provider):
    """It rests on the SDKs' `FinalRequestOptions`, which they do not export, and on their use of `build_request`."""
    api.reply = lambda body: body["messages"][-1]["content"]
    requests = [question(text, provider) for text in ("one", "two")]

    assert [completion.text for completion in ask_all(requests)] == ["one", "two"]
    assert {headers["Accept-Encoding"] for headers in api.headers} == {httpx2.AsyncClient().headers["Accept-Encoding"]}


def test_the_sdk_still_says_whether_it_fetches_its_own_tokens(api):
    """The retry after a revoked token rests on `custom_auth`, which the SDK does not document."""
    assert open_client(Endpoint())[1].custom_auth is None
