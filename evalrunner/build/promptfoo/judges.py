"""`llm-rubric` as a judge with one claim."""

from collections.abc import Sequence

from evalrunner.build.promptfoo.assertions import Assertion
from evalrunner.build.promptfoo.entries import Entry
from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.providers import Provider, read_provider
from evalrunner.llm.models import plain_name
from evalrunner.records import Json

_CLAUDE_JUDGES = ("claude-sonnet-5-6", "claude-opus-5-6", "claude-fable-5-2")
_OPENAI_JUDGES = ("gpt-6-sol",)  # promptfoo's own choice


def judge(assertion: Assertion, usual: Entry | None, providers: Sequence[Provider], project: Project) -> Json:
    """`usual` is the test's `options.provider`."""
    entry, findings = assertion.entry, project.findings
    tested = {plain_name(provider.app["model"]) for provider in providers if provider.is_model}
    named = entry["provider"] if entry["provider"].is_set else usual
    spec = _named(named, project) if named else _default(providers, tested)
    if not named:
        cause = f"the config names no judge for llm-rubric, so it is {spec['model']}"
        findings.note(None, cause, "change the judge's `model` if you prefer another")
    if plain_name(spec["model"]) in tested:
        findings.note(named or entry, f"{spec['model']} judges its own answers, which models favour")
        spec["allow_self"] = True
    if assertion.threshold is not None:
        findings.leave_out(
            entry["threshold"], "`threshold` is not applied: a judge says if a claim holds, not how well"
        )
    claim = assertion.value.strip()
    spec["rubric"] = [f"The output does not meet this: {claim}" if assertion.negate else claim]
    return {"type": "judge"} | spec | ({} if assertion.weight else {"threshold": 0})


def _named(entry: Entry, project: Project) -> Json:
    if isinstance(entry.value, dict) and "text" in entry.value:
        entry = entry["text"]
    provider = read_provider(next(iter(entry.loaded(project.folder)), entry), project)
    if not provider.is_model:
        entry.give_up("only a model can be a judge, so the llm-rubric assertions that use this provider are left out")
    spec = dict(provider.app)
    if spec.pop("type") == "openai":
        spec["provider"] = "openai"
    return spec


def _default(providers: Sequence[Provider], tested: set[str]) -> Json:
    """A model that is not under test, from a service for which the user has a key."""
    services = {provider.app["type"] for provider in providers if provider.is_model and "base_url" not in provider.app}
    models = _OPENAI_JUDGES if services == {"openai"} else _CLAUDE_JUDGES
    model = next((model for model in models if model not in tested), models[-1])
    return {"model": model} | ({"provider": "openai"} if services == {"openai"} else {})
