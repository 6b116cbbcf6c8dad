"""The relay: a loopback server through which the user's own code reaches its models, so that its calls can be seen.

Each turn of an app has a `route` on the `server`, which says at its end what the calls mean for the trial. The
`handler` takes a request. `forwarding` passes it and its reply over the `wire`, and `protocols` reads a copy of both.
Around a model call, `metering` finds a `replay`, or waits for the budget and the rate limit and then books it.
On Ray, only `metering` runs on the driver. `swap` edits a request for a sweep, and
`addresses` has a command's variables.

Nothing here is imported for an eval that has no `python` or `command` app, and aiohttp waits for the first request.
"""
