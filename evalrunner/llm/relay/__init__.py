"""The relay: a loopback server through which the user's own code reaches its models, so that its calls can be seen.

Each turn of an app has a `route` on the `server`. `forwarding` sends a request on and passes the reply back, and
`protocols` reads a copy of both. Before and after a model call it asks `metering`, which replays the call, or waits for
the budget and the rate limit, and books it. On Ray, only `metering` runs on the driver. `swap` edits a request for a
sweep, and `outcome` says what a turn's calls mean for its trial.

Nothing here is imported for an eval that has no `python` or `command` app, and aiohttp waits for the first request.
"""
