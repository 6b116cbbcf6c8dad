"""Running part of an eval."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from evalrunner.cases import stratified_sample
from evalrunner.cases.problems import quoted
from evalrunner.config.evaluation import Eval
from evalrunner.errors import InputError, Problem, did_you_mean
from evalrunner.records import Case


def select(
    evaluation: Eval,
    *,
    tags: Sequence[str] = (),
    ids: Sequence[str] = (),
    sample: int | None = None,
    seed: int | None = None,
    subset: str | None = None,
) -> Eval:
    """The cases with any of `tags` and among `ids`, then a stratified sample of them. These override a subset's own."""
    subsets = evaluation.settings["subsets"]
    if subset is not None and subset not in subsets:
        fix = did_you_mean(subset, subsets) if subsets else "define it under `subsets`"
        raise InputError(Problem("--subset", f"the eval has no subset {quoted(subset)}", fix))
    preset = subsets[subset] if subset is not None else {}
    tags = tags or preset.get("tags", ())
    sample = preset.get("sample") if sample is None else sample
    usual_seed: int = (evaluation.settings | preset)["seed"]
    seed = usual_seed if seed is None else seed
    cases = _matching(evaluation, set(tags), set(ids))
    if sample is not None:
        if sample < 1:
            raise InputError(Problem("--sample", f"a sample of {sample} has no cases", "ask for 1 or more"))
        cases = stratified_sample(cases, sample, seed)
    chosen = {"subset": subset, "tags": list(tags), "ids": list(ids), "sample": sample}
    selection = {key: value for key, value in chosen.items() if value} | ({"seed": seed} if sample else {})
    return replace(evaluation, cases=cases, selection=evaluation.selection | selection)


def _matching(evaluation: Eval, tags: set[str], ids: set[str]) -> list[Case]:
    if problems := list(_unknown(evaluation, tags, ids)):
        raise InputError(*problems)
    cases = [case for case in evaluation.cases if not ids or case.id in ids]
    if tags and not (cases := [case for case in cases if not tags.isdisjoint(case.tags)]):
        raise InputError(Problem("", "none of the named cases has any of the named tags", "drop --case or --tag"))
    return cases


def _unknown(evaluation: Eval, tags: Collection[str], ids: Collection[str]) -> Iterator[Problem]:
    known_tags = dict.fromkeys(tag for case in evaluation.cases for tag in case.tags)
    for tag in sorted(tag for tag in tags if tag not in known_tags):
        yield Problem("--tag", f"no case has the tag {quoted(tag)}", did_you_mean(tag, known_tags))
    known_ids = {case.id for case in evaluation.cases}
    for name in sorted(name for name in ids if name not in known_ids):
        if any(case.id == name for case in evaluation.retired):
            yield Problem("--case", f"case {quoted(name)} is retired", "remove its `retired` to run it")
        else:
            yield Problem("--case", f"no case has the id {quoted(name)}", did_you_mean(name, sorted(known_ids)))
