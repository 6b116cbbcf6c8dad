"""Deadlines share one timer, and must still act like separate ones."""

import asyncio

import pytest

from evalrunner.time_limits import Deadline


async def wait_for_ever(deadline):
    with deadline:
        await asyncio.Event().wait()


def test_a_short_deadline_passes_beside_an_earlier_long_one():
    async def main():
        patient = asyncio.create_task(wait_for_ever(Deadline(600)))
        await asyncio.sleep(0)
        for _ in range(2):
            with pytest.raises(TimeoutError):
                await wait_for_ever(Deadline(0.01))
        assert not patient.done() and not asyncio.current_task().cancelling()

    asyncio.run(main())


def test_a_paused_deadline_passes_only_after_its_pause():
    async def main():
        deadline = Deadline(0.05)
        with deadline.pauses:
            paused = asyncio.create_task(wait_for_ever(deadline))
            await asyncio.sleep(0.1)
            assert not paused.done()
        with pytest.raises(TimeoutError):
            await paused

    asyncio.run(main())


def test_a_cancellation_is_not_taken_for_a_timeout():
    async def main():
        deadline = Deadline(600)
        task = asyncio.create_task(wait_for_ever(deadline))
        await asyncio.sleep(0)
        deadline.interrupt()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
