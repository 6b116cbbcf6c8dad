"""What writes patches and sorts failures: a model, or any command. Both get the same briefing, and nothing else."""

from pathlib import Path
from typing import Protocol

from evalrunner.climb.plan import Plan
from evalrunner.climb.proposers.briefing import Answer, Briefing, brief
from evalrunner.climb.proposers.command import CommandProposer
from evalrunner.climb.proposers.model import ModelProposer
from evalrunner.llm import Gateway

__all__ = ["Answer", "Briefing", "Proposer", "brief", "make_proposer"]


class Proposer(Protocol):
    def check(self) -> list[str]:
        """Why it could not work, as far as that is known without calling it."""

    async def answer(self, briefing: Briefing, files: dict[str, str]) -> Answer:
        """Do the briefing's task, on these versions of the targets."""


def make_proposer(plan: Plan, llm: Gateway, private: frozenset[Path]) -> Proposer:
    if plan.proposer["type"] == "command":
        return CommandProposer(plan, llm.budget, private)
    return ModelProposer(plan.proposer, plan.references, llm)
