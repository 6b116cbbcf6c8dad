"""The stored run that the no_regression gate compares with."""

from collections.abc import Sequence
from pathlib import Path

from evalrunner.analysis.older_rules import check_gradable_alike
from evalrunner.analysis.sides import Side, known_variant, sides_of, split_side
from evalrunner.analysis.versions import differ_only_in_columns_read
from evalrunner.errors import InputError, Problem, as_argument
from evalrunner.records import Json
from evalrunner.store import Manifest, StoredRun, open_run, read_manifest


def check_baseline(settings: Json, folder: Path, version: str, variants: Sequence[str] = ()) -> list[Problem]:
    """Why the gate could not be decided for these variants, before anything is spent. `folder` is the eval's."""
    if not (named := settings.get("gates", {}).get("no_regression")):
        return []
    path, chosen = split_side(named, folder)
    try:
        manifest = read_manifest(path)
        if manifest.eval_version != version and not differ_only_in_columns_read(manifest.config, settings):
            regrade = f"evalrunner regrade {as_argument(path)} --out NEW"
            fix = f"run the baseline's app again, or if only graders changed: {regrade}"
            raise InputError(Problem(str(path), "it is a run of another version of the cases or graders", fix))
        used = {_counterpart(manifest, path, variant, chosen) for variant in ([chosen] if chosen else variants)}
        check_gradable_alike(manifest, path, used, settings)
    except InputError as error:
        return [
            Problem(found.place, f"the no_regression baseline: {found.cause}", found.fix) for found in error.problems
        ]
    return []


def baselines_of(run: StoredRun, named: str) -> dict[str, Side]:
    """What each variant of `run` is compared with. Raises InputError where the baseline cannot be had."""
    path, chosen = split_side(named, (run.folder / run.manifest.eval_file).resolve().parent)
    baseline = open_run(path)
    sides = {side.variant: side for side in sides_of(baseline)}
    return {v.id: sides[_counterpart(baseline.manifest, path, v.id, chosen)] for v in run.manifest.variants}


def _counterpart(baseline: Manifest, path: Path, variant: str, chosen: str | None) -> str:
    ids = [variant.id for variant in baseline.variants]
    if chosen:
        return known_variant(chosen, ids, str(path))
    if len(ids) > 1 and variant not in ids:
        fix = f"name one of {', '.join(ids)} after the folder, as in {path.name}:{ids[0]}"
        raise InputError(Problem(str(path), f'it has several variants, and none is "{variant}"', fix))
    return variant if variant in ids else ids[0]
