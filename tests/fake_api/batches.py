"""The Message Batches routes."""

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime

from aiohttp import web

from tests.fake_api.answers import Failure, new_id
from tests.fake_api.rules import NAME, only, require


@dataclass
class Batch:
    requests: list
    results: list
    id: str = field(default_factory=lambda: new_id("msgbatch"))
    created: float = field(default_factory=time.time)


class BatchRoutes:
    def __init__(self, api):
        self.api = api

    def add_to(self, router, prefix):
        router.add_post(f"{prefix}/v1/messages/batches", self.create)
        router.add_get(f"{prefix}/v1/messages/batches", self.list)
        router.add_get(f"{prefix}/v1/messages/batches/{{id}}", self.retrieve)
        router.add_get(f"{prefix}/v1/messages/batches/{{id}}/results", self.results)

    async def create(self, request):
        body = await request.json()
        only(body, ["requests"], "")
        ids = [item["custom_id"] for item in body["requests"]]
        require(0 < len(ids) <= 100_000, "requests: between 1 and 100,000 are allowed")
        require(all(map(NAME.fullmatch, ids)), f"custom_id: must match {NAME.pattern}")
        require(len(set(ids)) == len(ids), "custom_id: must be unique within a batch")
        fault = self.api.batch_faults.pop(0) if self.api.batch_faults else None
        if isinstance(fault, Failure):
            raise fault
        results = [{"custom_id": item["custom_id"], "result": self._result(item)} for item in body["requests"]]
        batch = Batch(body["requests"], results[::-1])  # they come in any order
        self.api.batches.append(batch)
        if fault == "drop":
            request.transport.abort()
        return web.json_response(self._describe(batch, request))

    def _result(self, item):
        try:
            require(not item["params"].get("stream"), "stream: not allowed in a batch")
            self.api.requests.append(item["params"])
            usage, entries = self.api.read_prompt(item["params"])
            answer, message = self.api.answer(item["params"], usage | {"service_tier": "batch"})
        except Failure as failure:
            return {"type": "errored", "error": failure.body()}
        self.api.cache.entries |= entries
        return {"type": "expired"} if answer.fault else {"type": "succeeded", "message": message}

    async def list(self, request):
        batches = self.api.batches[::-1]
        if after := request.query.get("after_id"):
            batches = batches[[batch.id for batch in batches].index(after) + 1 :]
        limit = int(request.query.get("limit", 20))
        data = [self._describe(batch, request) for batch in batches[:limit]]
        ends = {"first_id": data[0]["id"], "last_id": data[-1]["id"]} if data else {}
        return web.json_response({"data": data, "has_more": len(batches) > limit, **ends})

    async def retrieve(self, request):
        return web.json_response(self._describe(self._find(request), request))

    async def results(self, request):
        batch = self._find(request)
        require(self._has_ended(batch), "the batch has not ended")
        lines = "".join(json.dumps(result) + "\n" for result in batch.results)
        return web.Response(text=lines, content_type="application/x-jsonl")

    def _find(self, request):
        for batch in self.api.batches:
            if batch.id == request.match_info["id"]:
                return batch
        raise Failure(404, "no such batch")

    def _has_ended(self, batch):
        return time.time() >= batch.created + self.api.batch_s

    def _describe(self, batch, request):
        ended = self._has_ended(batch)
        counts = Counter(result["result"]["type"] if ended else "processing" for result in batch.results)
        return {
            "id": batch.id,
            "type": "message_batch",
            "processing_status": "ended" if ended else "in_progress",
            "request_counts": {n: counts[n] for n in ("processing", "succeeded", "errored", "canceled", "expired")},
            "created_at": datetime.fromtimestamp(batch.created, UTC).isoformat(),
            "expires_at": datetime.fromtimestamp(batch.created + 86_400, UTC).isoformat(),
            "results_url": f"{request.url.origin()}/v1/messages/batches/{batch.id}/results" if ended else None,
        }
