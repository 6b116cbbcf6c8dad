"""Finding out whether a submission whose reply never came became a batch. The API has no idempotency key."""

import asyncio

from evalrunner.llm.batch_api import BatchApi, Results, polls
from evalrunner.llm.batch_journal import BatchJournal, Submission

CLOCK_SKEW_S = 3600.0
LOOKS_S = (0.0, 1.0, 3.0)  # a new batch may take a moment to be listed


async def find_lost(submission: Submission, api: BatchApi, journal: BatchJournal) -> Results:
    """The submission's results, or none if it never arrived. Either finding goes into the journal."""
    others = journal.batch_ids()
    for wait_s in LOOKS_S:
        await asyncio.sleep(wait_s)
        if found := await _look(submission, api, others):
            journal.confirm(submission, found[0])
            return found[1]
    journal.void(submission, submission.ids)
    return {}


async def _look(submission: Submission, api: BatchApi, others: set[str | None]) -> tuple[str, Results] | None:
    """A listed batch shows only its size and age. Whether it is ours is known from its results, once it has ended."""
    waits = polls()
    while True:
        pending = False
        for batch in await api.created_since(submission.at - CLOCK_SKEW_S):
            if batch["id"] in others or sum(batch["request_counts"].values()) != len(submission.ids):
                continue
            if batch["processing_status"] != "ended":
                pending = True
            elif (results := await api.results(batch["id"])).keys() == set(submission.ids):
                return batch["id"], results
            else:
                others.add(batch["id"])
        if not pending:
            return None
        await asyncio.sleep(next(waits))
