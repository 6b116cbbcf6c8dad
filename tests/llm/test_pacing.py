"""The pacer against the fake's rate limits, on a simulated clock: minutes of traffic take no time and never vary."""

import asyncio
import random
import selectors
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from evalrunner.llm import pacing
from evalrunner.llm.pacing import Pacer
from evalrunner.records import Usage
from tests.fake_api import Failure, limits, rate_limited


class Clock(selectors.DefaultSelector):
    """Jumps ahead where a real selector would wait."""

    now = 1000.0

    def select(self, timeout=None):
        assert timeout is not None, "every call is waiting, and nothing will wake one"
        self.now += timeout
        return []


@dataclass
class Outcome:
    seconds: float = 0
    refused: int = 0
    longest_s: float = 0
    serving: int = 0


@pytest.fixture
def simulate(monkeypatch):
    def simulate(
        calls, wait_s, *, write_s=0, rps=None, tps=None, stated=True, chat=False, slots=None, cap=None, refuses=None
    ):
        clock, outcome, chance = Clock(), Outcome(), random.Random(0)
        loop = asyncio.SelectorEventLoop(clock)
        loop.time = lambda: clock.now
        for module in pacing, limits:
            monkeypatch.setattr(module, "monotonic", loop.time)
        rates = {"requests": rps, "input-tokens": tps}
        buckets = [limits.Bucket(name, rate) for name, rate in rates.items() if rate]
        pacer, server = Pacer(cap, 300), asyncio.Semaphore(slots) if slots else nullcontext()

        def guess():
            return Usage(1300)

        async def attempt(ticket, tokens):
            await asyncio.sleep(chance.uniform(0, 0.01))
            if refuses and refuses(chance, outcome.serving):
                raise rate_limited(1)
            headers = limits.admit({b: 1 if b.name == "requests" else tokens for b in buckets}, chat, stated)
            outcome.serving += 1
            async with server:
                await asyncio.sleep(wait_s(chance) if callable(wait_s) else wait_s)
                pacer.note_headers(ticket, headers, guess)
                pacer.begun(ticket)
                await asyncio.sleep(write_s)
            outcome.serving -= 1
            outcome.longest_s = max(outcome.longest_s, clock.now - ticket.sent_at)
            pacer.leave(ticket, Usage(tokens))

        async def worker(work):
            for tokens in work:
                while ticket := await pacer.enter():
                    try:
                        await attempt(ticket, tokens)
                        break
                    except Failure as refusal:
                        outcome.refused += 1
                        pacer.note_headers(ticket, refusal.headers, guess)
                        pacer.refused(ticket, asked_s := float(refusal.headers["retry-after"]))
                        pacer.leave(ticket, None)
                        await asyncio.sleep(asked_s)

        async def main():
            work = (chance.randint(500, 1500) for _ in range(calls))
            await asyncio.gather(*(worker(work) for _ in range(256)))

        loop.run_until_complete(main())
        loop.close()
        outcome.seconds = clock.now - Clock.now
        return outcome

    return simulate


@pytest.mark.parametrize("options", [{}, {"chat": True}, {"cap": 64}])
def test_a_stated_limit_is_used_in_full_and_hardly_ever_hit(simulate, options):
    outcome = simulate(600, 0.2, rps=50, **options)

    assert outcome.seconds < 11.2 / 0.95
    assert outcome.refused < 0.03 * 600


@pytest.mark.parametrize("write_s", [0, 10])
def test_a_token_limit_is_kept_too(simulate, write_s):
    outcome = simulate(1000, 0.5, write_s=write_s, rps=500, tps=10_000)

    assert outcome.seconds < (100 + write_s) / 0.9
    assert outcome.refused < 0.03 * 1000


def test_a_slow_limit_is_kept(simulate):
    outcome = simulate(100, 2, rps=50 / 60)

    assert outcome.seconds < 120 / 0.9
    assert outcome.refused <= 5


@pytest.mark.parametrize("write_s", [0, 4])
def test_a_limit_that_is_not_stated_is_found_from_429s(simulate, write_s):
    outcome = simulate(2000, 0.2, write_s=write_s, rps=50, stated=False)

    assert outcome.seconds < (40 + write_s) / 0.9
    assert outcome.refused < 0.03 * 2000


def test_a_429_by_chance_does_not_slow_the_rest_for_long(simulate):
    assert simulate(1000, 0.5, write_s=5, refuses=lambda chance, _: chance.random() < 0.01).seconds < 60


def test_a_limit_on_calls_at_once_is_found_from_429s(simulate):
    outcome = simulate(1000, 0.2, refuses=lambda _, serving: serving >= 8)

    assert outcome.seconds < 60
    assert outcome.refused < 0.03 * 1000


def test_a_parallel_server_is_soon_used_in_full(simulate):
    assert simulate(2000, 0.5).seconds < 6
    assert simulate(256, 1, write_s=60).seconds < 70
    assert simulate(5000, lambda chance: chance.lognormvariate(0, 0.7)).seconds < 60


@pytest.mark.parametrize(("wait_s", "write_s"), [(0.5, 0), (30, 0), (1, 29), (10, 40)])
def test_a_server_with_one_slot_is_not_drowned(simulate, wait_s, write_s):
    outcome = simulate(300, wait_s, write_s=write_s, slots=1)

    assert outcome.longest_s < min(300, 20 * (wait_s + write_s))


def test_a_server_with_several_slots_has_them_all_filled(simulate):
    assert simulate(1000, 0.2, write_s=2, slots=12).seconds < 1000 * 2.2 / 12 / 0.9


def test_a_chosen_concurrency_is_reached_at_once_and_never_passed(api, ask_all, question):
    api.latency_s = 0.4

    ask_all([question()] * 30, concurrency=24)

    assert api.stats.peak_concurrency == 24


def test_no_call_is_lost_to_a_real_rate_limit(api, ask_all, question):
    api.rps = 100

    completions = ask_all([question()] * 150, retries=0)

    assert [completion.text for completion in completions] == ["ok"] * 150
    assert api.stats.rate_limited < 40  # unpaced, it would be 50 at once


def test_a_model_that_is_held_up_does_not_hold_up_another(api, ask_all, question):
    api.latency_s = 0.05

    ask_all([question(model="claude-opus-5-6")] * 4 + [question()], concurrency=1)

    assert [body["model"] for body in api.requests].index("claude-haiku-5-5") < 3
