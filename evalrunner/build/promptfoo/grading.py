"""A test's assertions as graders."""

from collections.abc import Sequence
from dataclasses import replace

from evalrunner.build.promptfoo.assertions import LIMITS, Assertion, read_set
from evalrunner.build.promptfoo.builtin_graders import builtin_grader
from evalrunner.build.promptfoo.entries import Entry
from evalrunner.build.promptfoo.judges import judge
from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.providers import Provider
from evalrunner.build.promptfoo.shim_graders import Shims
from evalrunner.build.promptfoo.suite import Test
from evalrunner.records import Json


class Grading:
    def __init__(self, providers: Sequence[Provider], project: Project) -> None:
        self.providers, self.project = providers, project
        self.shims = Shims(project, providers)

    def graders(self, test: Test, values: Json) -> list[Json]:
        """Each has a `name`, which need not be unique yet."""
        threshold = test.fields.get("threshold")
        whole = read_set((threshold or test.entry).holding({}), test.assertions, values, self.project)
        if threshold and test.assertions:
            whole = replace(whole, threshold=threshold.expect(float))
        own = test.options.get("transform") or test.options.get("postprocess")
        transforms = [*self.providers[0].transforms, *([own] if own else [])]
        return self._of_set(whole, test, transforms, share=1)

    def _of_set(self, group: Assertion, test: Test, transforms: Sequence[Entry], share: float) -> list[Json]:
        """`share` is what the weights of the members are multiplied by."""
        if group.threshold is not None and group.fits_a_shim:
            return self._of(group, test, transforms, share=1)
        if group.threshold is not None:
            cause = "`threshold` is not applied, since it spans a judge or an assertion that was left out"
            self.project.findings.leave_out(group.entry, cause, "each of its other assertions must now pass")
        graders = []
        for member in group.members:
            if member.kind == "assert-set":
                total = sum(inner.weight for inner in member.members) or 1
                graders += self._of_set(member, test, transforms, member.weight / total)
            else:
                graders += self._of(member, test, transforms, share)
        return graders

    def _of(self, assertion: Assertion, test: Test, transforms: Sequence[Entry], share: float) -> list[Json]:
        name = assertion.entry["metric"].expect(str, "") or assertion.type
        weight = assertion.weight if share == 1 else round(assertion.weight * share, 6)
        with self.project.findings.collecting():
            spec = self._spec(assertion, test, transforms)
            return [{"type": spec["type"], "name": name} | spec | ({} if weight == 1 else {"weight": weight})]
        return []

    def _spec(self, assertion: Assertion, test: Test, transforms: Sequence[Entry]) -> Json:
        every_transform = [*transforms, *assertion.entry["transform"].items()]
        if assertion.kind == "llm-rubric":
            if every_transform:
                cause = "this transform is not applied for llm-rubric: the judge reads the whole output"
                self.project.findings.leave_out(every_transform[0], cause)
            return judge(assertion, test.options.get("provider"), self.providers, self.project)
        # A grader of weight 0 must still pass, which an assertion need not.
        is_plain = assertion.weight > 0 and (not every_transform or assertion.kind in LIMITS)
        return (builtin_grader(assertion) if is_plain else None) or self.shims.grader(assertion, transforms)
