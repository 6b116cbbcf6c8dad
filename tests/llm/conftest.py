import asyncio

import msgspec
import pytest

from evalrunner.llm import Endpoint, Gateway, Request, failures
from evalrunner.settings import Limits, Prices


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_WAIT_S", 0.002)


@pytest.fixture
def question():
    """Makes a Request from a text, or from a list of messages."""

    def question(text="hi", provider="claude", *, model="claude-haiku-5-5", endpoint=None, **fields):
        messages = [{"role": "user", "content": text}] if isinstance(text, str) else text
        return Request(endpoint or Endpoint(provider), model, messages, **fields)

    return question


@pytest.fixture
def ask_all():
    """Offers requests to one Gateway, all at once or in turn. Returns each Completion or exception."""

    def ask_all(requests, *, in_turn=False, accept=None, prices=None, batch_folder=None, **limits):
        async def main():
            async with Gateway(
                Limits(**limits), msgspec.convert(prices or {}, Prices), batch_folder=batch_folder
            ) as gateway:
                ask_all.gateway, outcomes = gateway, []
                for group in [[request] for request in requests] if in_turn else [requests]:
                    calls = [gateway.complete(request, accept) for request in group]
                    outcomes += await asyncio.gather(*calls, return_exceptions=True)
                return outcomes

        return asyncio.run(main())

    return ask_all


@pytest.fixture
def ask(ask_all):
    def ask(request, **options):
        [outcome] = ask_all([request], **options)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    return ask


@pytest.fixture(params=["claude", "openai"])
def provider(request):
    return request.param
