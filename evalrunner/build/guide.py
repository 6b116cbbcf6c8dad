"""The steps of `build` in order. The command line runs the last, the baseline, as it runs any eval."""

from pathlib import Path

from evalrunner.build.session import Session
from evalrunner.build.steps import app, approval, files, grader, handful, synthetic, typed
from evalrunner.config import Eval
from evalrunner.run import new_folder
from evalrunner.store import read_manifest

_STAGES = (
    ("app", app.describe_app),
    ("files", files.take_files),
    ("typed", typed.take_typed),
    ("synthetic", synthetic.synthesise),
    ("approval", approval.approve_inputs),
    ("grader", grader.choose_grader),
    ("handful", handful.grade_a_handful),
)
_LAST_STAGE = {"cases": "synthetic", "grader": "grader"}


def prepare(session: Session, until: str | None) -> bool:
    """Does what is not done yet. False if it stopped where `until` says."""
    for stage, work in _STAGES:
        if not session.is_done(stage):
            work(session)
            session.finish(stage)
        if until and stage == _LAST_STAGE[until]:
            session.talk.say(f"\nTo go on: evalrunner build {session.folder}")
            return False
    return True


def baseline_folder(session: Session, evaluation: Eval) -> Path:
    """That of a baseline which was cut short, if the eval is still the same, or else a new one."""
    folder = session.run_at(session.progress.baseline)
    if folder is None or read_manifest(folder).eval_version != evaluation.version:
        folder = new_folder(evaluation.name)
        session.progress.baseline = session.relative(folder)
        session.save()
    return folder
