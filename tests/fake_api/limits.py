"""Rate limits, stated for a minute and enforced by the second."""

import math
from datetime import UTC, datetime
from time import monotonic, time

from tests.fake_api.answers import Failure


class Bucket:
    def __init__(self, name, per_second):
        self.name, self.rate = name, per_second
        self.level = self.capacity = max(per_second, 1)
        self.at = monotonic()

    def refill(self):
        now = monotonic()
        self.level, self.at = min(self.capacity, self.level + (now - self.at) * self.rate), now

    def headers(self, chat):
        limit, remaining = str(round(self.rate * 60)), str(max(0, int(self.level)))
        full_in_s = (self.capacity - self.level) / self.rate
        if chat:
            kind = self.name.removeprefix("input-")
            values = {"limit": limit, "remaining": remaining, "reset": f"{full_in_s:.3f}s"}
            return {f"x-ratelimit-{field}-{kind}": value for field, value in values.items()}
        reset = datetime.fromtimestamp(math.ceil(time() + full_in_s), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        values = {"limit": limit, "remaining": remaining, "reset": reset}
        return {f"anthropic-ratelimit-{self.name}-{field}": value for field, value in values.items()}


def admit(costs, chat, stated):
    """Takes each bucket's cost and returns the headers, or raises a 429. Unless `stated`, the limits are not told."""
    for bucket in costs:
        bucket.refill()
    wait_s = max(((min(cost, b.capacity) - b.level) / b.rate for b, cost in costs.items()), default=0)
    if wait_s <= 0:
        for bucket, cost in costs.items():
            bucket.level -= cost
    headers = {name: value for bucket in costs if stated for name, value in bucket.headers(chat).items()}
    if wait_s > 0:
        raise Failure(429, "Rate limit exceeded", headers=headers | {"retry-after": str(math.ceil(wait_s))})
    return headers
