"""Prints what `check` has found."""

from collections.abc import Callable, Iterable

from evalrunner.records import Json
from evalrunner.report.terminal import print_diagnostics, print_line
from evalrunner.report.text import clip, dollars, seconds
from evalrunner.wording import count, listed


def print_check(result: Json) -> None:
    if "climb" in result:
        print_line("\n".join(result["climb"]))
        return
    print_line(f"is valid (version {result['eval_version']})", result["name"])
    print_plan(result)
    print_line("\n".join(_about_the_cases(result)))
    if "since" in result:
        _print_changes(result["since"])
    print_diagnostics(result["diagnostics"])
    if "audit" in result:
        _print_audit(result["audit"])


def print_plan(result: Json) -> None:
    factors = (count(result["cases"], "case"), count(len(result["variants"]), "variant"))
    repeats = result["trials"] / result["cases"] / len(result["variants"])
    print_line(
        f"{count(result['trials'], 'trial')}: {' x '.join(factors)} x {repeats:.3g} repeat{'s' * (repeats != 1)}"
    )
    if calls := result.get("second_calls"):
        print_line(f"grade_twice adds {count(calls, 'judge call')}; `grade_twice: 0` turns that off")
    if not (result["cost_usd"] or any(result["known_cost_usd"]) or result["seconds"]):
        print_line("cost and time: unknown")
        return
    basis = "from the last run" if result["from_last_run"] else "a rough guess until there is a run"
    print_line(f"cost: {_cost(result)}; time: {_range(result['seconds'], seconds)} ({basis})")


def _cost(result: Json) -> str:
    known = _range(result["known_cost_usd"], dollars)
    if not result["unpriced"]:
        return known
    unpriced = listed(result["unpriced"])
    return (
        f"{known}, plus the unknown cost of {unpriced}" if any(result["known_cost_usd"]) else f"unknown for {unpriced}"
    )


def _about_the_cases(result: Json) -> Iterable[str]:
    for mix in ("sources", "tags"):
        if result[mix]:
            yield f"{mix}: {listed([f'{clip(name, 40)} {cases:,}' for name, cases in result[mix].items()])}"
    review = result["review"]
    notes = [
        review["edited"] and f"{review['edited']:,} edited since approval",
        review["approved_by_model"] and f"{review['approved_by_model']:,} approved by a model only",
        review["graders_changed"] and "the graders have changed since the review",
        result["retired"] and f"{result['retired']:,} retired",
    ]
    head = f"review: {review['unreviewed']:,} of {count(result['cases'], 'case')} unreviewed"
    yield "; ".join(filter(None, [head, *notes]))


def _print_changes(since: Json) -> None:
    changes = {change: names for change, names in since.items() if change != "run_dir" and names}
    print_line("" if changes else "nothing has changed", f"\nSince {since['run_dir']}:")
    for change, names in changes.items():
        print_line(f"  {len(names):,} {change.replace('_', ' ')}: {listed(names)}")


def _print_audit(found: Json) -> None:
    cases = len({finding["case_id"] for finding in found["findings"]})
    outcome = f"{cases:,} of {count(found['read'], 'case')} questioned, for {dollars(found['cost_usd'])}"
    print_line(outcome, f"\nIn the opinion of {found['model']}:")
    for finding in found["findings"]:
        print_line(finding["evidence"], f"  {finding['case_id']} [{finding['code']}]:", "warn")
    if unread := found["unread"]:
        print_line(f"{listed(list(unread))}\n  {next(iter(unread.values()))}", f"{len(unread):,} not read:", "bad")


def _range(ends: tuple[float, float] | None, show: Callable[[float], str]) -> str:
    return " to ".join(dict.fromkeys(map(show, ends))) if ends else "unknown"
