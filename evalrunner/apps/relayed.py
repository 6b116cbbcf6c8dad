"""A turn of the user's code with the relay watching. What the relay saw replaces what the app says of itself."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from evalrunner.apps.base import Exchange, Task
from evalrunner.apps.tracing import is_side_call
from evalrunner.errors import AppCrashed, AppError
from evalrunner.llm import Gateway
from evalrunner.llm.calls import TracedTurn
from evalrunner.llm.meter import Report
from evalrunner.llm.relay.route import GRACE_S, Route
from evalrunner.llm.relay.swap import Swap
from evalrunner.process import ProcessError
from evalrunner.records import Reply, Variant


async def relayed_turn(
    turn: Callable[[], Awaitable[Reply]], variant: Variant, llm: Gateway, task: Task, exchange: Exchange, report: Report
) -> Reply:
    start_s = sum(step.latency_s or 0.0 for step in exchange.steps)
    route = task.relay = await llm.relay.open_route(task.caller, Swap.of(variant), start_s)
    reply, failure, grace_s = Reply(), None, 0.0
    try:
        try:
            reply = await turn()
        except (AppError, ProcessError) as error:
            failure = error
        grace_s = GRACE_S
    finally:
        elapsed_s, correction_s, end_s = route.clock.reading(route.returned_at)
        llm.relay.allow_late_calls(route)
        await route.close(grace_s)
        calls = [call.traced for call in route.seen]
        _leave_out_metered(report, route)
        may_cost_more = route.is_metered and route.has_blind_spot and report.cost_usd is None
        report.saw_no_call = bool(grace_s) and not (failure or calls or route.bypassed or route.has_blind_spot)
        llm.price_if_cached(task.caller, report)
        exchange.traced.append(
            TracedTurn(calls, list(exchange.messages), reply.output, not route.bypassed, may_cost_more)
        )
    # An error that comes back on replay may be due to the replies. Otherwise they are kept for the next try.
    is_outside = failure is not None and not isinstance(failure, AppCrashed)
    is_first = not any(step.replayed for step in route.steps)
    report.is_outage = any(call.is_outage for call in route.lost) or (is_outside and is_first and bool(calls))
    route.raise_failure()
    cut_off = (call for call in route.cut_off if not is_side_call(call, calls, reply.output))
    truncation = next((call.step.stop_reason for call in cut_off), None)
    if failure and (is_outside or not truncation):
        raise failure
    if not calls:
        return reply
    latency_s = reply.latency_s or elapsed_s
    first_s = min(step.start_s for step in route.steps)
    early_s = max(0.0, min(elapsed_s - latency_s, first_s - start_s))  # before the app began, as its worker started
    for step in route.steps:
        step.start_s -= early_s
    is_whole = not route.bypassed
    return replace(
        reply,
        usage=route.usage or reply.usage if is_whole else reply.usage,
        model=route.model or reply.model if is_whole else reply.model,
        stop_reason=truncation or reply.stop_reason,
        latency_s=max(latency_s + correction_s, end_s - first_s, 0.0),
    )


def _leave_out_metered(report: Report, route: Route) -> None:
    """Where the relay saw only a part of the cost, the app's own figure gives the rest."""
    if route.seen:
        report.usage = None
        if report.cost_usd == 0 and route.has_model_stream and route.known_usd:  # 0 speaks only for its subprocesses
            report.cost_usd = None
        if report.cost_usd is not None:
            rest = round(report.cost_usd - route.known_usd, 12)
            report.cost_usd = None if rest < 0 and not route.is_metered else max(0.0, rest)  # it cannot be the whole
    if report.cost_usd is None:
        has_rest = route.has_child_with_key or route.has_model_stream
    else:
        has_rest = route.has_blind_spot and round(report.cost_usd, 9) > 0
    report.is_metered = route.is_metered and not has_rest
