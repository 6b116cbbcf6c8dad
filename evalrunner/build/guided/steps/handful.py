"""Step 5, continued: grade a few cases, and ask whether the user would have graded them the same."""

import asyncio
from dataclasses import replace
from pathlib import Path

from evalrunner.build.approvals import approve
from evalrunner.build.file_changes import changing
from evalrunner.build.guided.dialogue import Paused, one_of
from evalrunner.build.guided.proposal import GRADERS
from evalrunner.build.guided.session import Session
from evalrunner.build.guided.steps.approval import approved_ids, one_line
from evalrunner.build.guided.steps.grader import grader_spec
from evalrunner.build.transcripts import input_text
from evalrunner.config import Eval, load_eval, select
from evalrunner.config.editing import with_value
from evalrunner.english import count
from evalrunner.llm import Gateway
from evalrunner.records import Json, as_text, key_of
from evalrunner.report.text import dollars
from evalrunner.run import Options, estimate, new_folder, open_runner
from evalrunner.store import StoredRun

_HANDFUL = 5


def grade_a_handful(session: Session) -> None:
    talk, editing = session.talk, f"You may edit {session.eval_file} first."
    while True:
        whole = load_eval(session.eval_file, repeats=1)
        if ids := [name for name in approved_ids(session) if name in whole.case_hashes]:
            approve(whole, ids)
        few = select(whole, sample=_HANDFUL)
        cost = estimate(few).cost_usd
        price = f", for up to about {dollars(cost[1])}" if cost and cost[1] else ""
        talk.go_on_or_pause(f"Grade {count(len(few.cases), 'case')} now{price}?", f"Nothing has been graded. {editing}")
        run = _run(session, few)
        _show(session, run)
        if not any(trial.status == "graded" for trial in run.trials.values()):
            raise Paused(f"None of them could be graded. {editing}")
        if not (talk.can_ask and talk.confirm("Would you have graded any differently?", default=None)):
            return
        _change_grader(session)


def _run(session: Session, evaluation: Eval) -> StoredRun:
    """Answers are bought once: a second handful, and the baseline, take them from this run."""

    async def run(folder: Path, options: Options) -> StoredRun:
        llm = Gateway(settings["limits"], settings["prices"])
        async with llm, open_runner(replace(evaluation, settings=settings), folder, llm, options) as runner:
            await runner.run()
            return runner.stored()

    settings: Json = evaluation.settings | {"grade_twice": 0}
    earlier, folder = session.run_at(session.progress.handful), new_folder(evaluation.name)
    stored = asyncio.run(run(folder, Options(reuse=earlier)))
    session.progress.handful = session.relative(folder)
    session.save()
    return stored


def _show(session: Session, run: StoredRun) -> None:
    cases = {case.id: case for case in run.cases}
    for transcript in run.transcripts(sorted(run.trials)):
        case, trial = cases[transcript.case_id], run.trials[key_of(transcript)]
        verdict = trial.status.replace("_", " ") if trial.passed is None else "pass" if trial.passed else "fail"
        lines = {
            "input": input_text(case.input),
            "answer": (None if trial.status == "grader_errored" else trial.error) or as_text(transcript.output),
            "expected": as_text(case.expected),
            "grader": "; ".join(grade.error or grade.reason for grade in trial.grades),
        }
        session.talk.say(f"\n{verdict.upper()}  {case.id}{f' ({trial.variant})' * (len(run.manifest.variants) > 1)}")
        session.talk.say("\n".join(f"  {name + ':':<10}{one_line(text)}" for name, text in lines.items() if text))
    session.talk.say("")


def _change_grader(session: Session) -> None:
    question = f"Choose another grader ({', '.join(GRADERS)}), or stop to edit the files yourself"
    if (kind := session.talk.ask(question, "stop", one_of([*GRADERS, "stop"]))) == "stop":
        raise Paused(f"Change the grader in {session.eval_file}, or an expected answer in the cases beside it.")
    grader = grader_spec(session, kind)
    with changing(session.eval_file, lambda text: with_value(text, ["graders"], [grader])):
        load_eval(session.eval_file)
