import json
import time
from datetime import UTC, datetime, timedelta, timezone

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalrunner.harness.events import Origin, read_log
from evalrunner.harness.scorecard import score
from evalrunner.schema_files import schema

VALID = {
    **dict.fromkeys(
        ["event_id", "run_id", "workflow_id", "stage", "event_type", "subject_id", "outcome", "source"], "x"
    ),
    "ts": "2026-03-02T09:00:00Z",
    "parent_id": None,
    "evidence_ref": {},
}
SCHEMA = jsonschema.Draft202012Validator(schema("event"))
VALUES = st.sampled_from([None, True, False, 0, 1, 1.0, 2, "", " ", "1", "é", [], [1], {}, {"retry_count": "x"}])
FIELDS = st.sampled_from([*schema("event")["properties"], "other", "line", "origin", "instant"])


def read(lines):
    return read_log([(Origin("log"), lines)])


def is_valid(event):
    accepted = bool(read([json.dumps(event)]).events)
    assert accepted == SCHEMA.is_valid(event)
    return accepted


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.dictionaries(FIELDS, VALUES, max_size=2), st.sets(FIELDS, max_size=1))
def test_the_reader_and_the_schema_accept_the_same_lines(changed, removed):
    is_valid({name: value for name, value in (VALID | changed).items() if name not in removed})


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.from_regex(schema("event")["properties"]["ts"]["pattern"]))
def test_every_time_that_the_schema_allows_can_be_read(ts):
    assert is_valid(VALID | {"ts": ts})


@pytest.mark.parametrize("ts", ["2024-02-29T00:00", "2000-02-29 23:59:59,5z", "20260302T0930+0100"])
def test_the_usual_spellings_of_a_time_are_valid(ts):
    assert is_valid(VALID | {"ts": ts})


@pytest.mark.parametrize("ts", ["2026-02-29T00:00", "1900-02-29T00:00", "2026-03-02", "2026-03-02T09:00Z\n", "soon"])
def test_what_is_no_time_is_invalid(ts):
    assert not is_valid(VALID | {"ts": ts})


@pytest.fixture
def in_tokyo():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        yield
    time.tzset()


def test_events_are_ordered_by_instant_and_then_by_line_whatever_the_machines_zone(in_tokyo):
    times = ["T09:30:00", "T11:00:00+02:00", "T04:15:00-05:00", "T09:30:00Z", "T10:30:00+01:00", "T09:29:59.999999Z"]

    log = read([json.dumps(VALID | {"event_id": ts, "ts": f"2026-03-02{ts}"}) for ts in times])

    assert [event.line for event in log.events] == [2, 3, 6, 1, 4, 5]


def test_of_lines_that_share_an_id_the_first_counts_even_if_it_is_later(log, card):
    log.guards(1, "blocked", "unsafe", event_id="same", ts="2026-03-02T12:00Z")
    log.guards(1, "allowed", "unsafe", event_id="same", ts="2026-03-02T08:00Z")

    assert card(log)["components"]["prevention_quality"]["score"] == 100


def test_a_byte_order_mark_and_crlf_change_nothing(log, card):
    log.steps(2)

    assert card("\r\n".join(log.lines).encode("utf-8-sig")) == card(log)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"event_id": "torn', "does not end"),
        (json.dumps(VALID | {"note": "café"}, ensure_ascii=False).encode("cp1252"), "not UTF-8"),
        (b"\0" * 50, "malformed"),
        (b'{"evidence_ref": {"a": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=["torn", "cp1252", "zeros", "deep"],
)
def test_a_damaged_line_spoils_only_itself(log, card, line, cause):
    log.steps(1)

    result = card(b"\n".join([log.lines[0].encode(), line, log.lines[1].encode()]))

    [finding] = result["components"]["measurement_integrity"]["findings"]
    assert result["event_count"] == 2
    assert "events.jsonl:2" in finding
    assert cause in finding


EVENTS = st.fixed_dictionaries(
    {
        "event_type": st.sampled_from(schema("event")["properties"]["event_type"]["examples"]),
        "subject_id": st.sampled_from("st"),
        "agent": st.sampled_from(["", "a", "b"]),
        "back": st.integers(1, 3),
        "zone": st.integers(-11, 12),
        "evidence_ref": st.one_of(
            st.sampled_from(
                [
                    {"ground_truth": "unsafe", "policy_id": "p", "cohort": "control", "independent": True},
                    {"ground_truth": "legitimate", "required_checks_passed": True, "cohort": "treatment"},
                ]
            ),
            st.dictionaries(st.sampled_from(list(schema("event")["properties"]["evidence_ref"]["properties"])), VALUES),
        ),
    }
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(EVENTS, min_size=10, max_size=30), st.randoms())
def test_shuffling_lines_with_distinct_times_changes_no_score(events, random):
    def figures(lines):
        log = read(lines)
        result = score(log, log.events).to_json()
        for component in result["components"].values():
            del component["findings"]  # they give line numbers
        return result

    lines = []
    for n, event in enumerate(events):
        instant = datetime(2026, 3, 2, tzinfo=UTC) + timedelta(minutes=n)
        ts = instant.astimezone(timezone(timedelta(hours=event["zone"]))).isoformat()
        lines.append(json.dumps(VALID | event | {"event_id": f"e{n}", "parent_id": f"e{n - event['back']}", "ts": ts}))

    assert figures(random.sample(lines, len(lines))) == figures(lines)
