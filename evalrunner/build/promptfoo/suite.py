"""The config's tests, wherever they are written, each with `defaultTest` merged in."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from evalrunner.build.promptfoo.entries import CODE_FILES, Entry
from evalrunner.build.promptfoo.project import Project
from evalrunner.build.promptfoo.rows import SPECIAL_COLUMNS, as_test
from evalrunner.cases import read_rows
from evalrunner.cases.files import TABLES

_MERGED = ("vars", "options", "metadata", "assert")


@dataclass(frozen=True)
class Test:
    entry: Entry
    fields: dict[str, Entry]  # all but those below
    variables: dict[str, Entry]
    options: dict[str, Entry]
    metadata: dict[str, Entry]
    assertions: list[Entry]


@dataclass(frozen=True)
class _Written:
    entry: Entry
    folder: Path  # of its file


def read_tests(config: Entry, columns: Collection[str], project: Project) -> list[Test]:
    """`columns` are the names that a table's header may have."""
    default = _test(
        [_Written(entry, project.folder) for entry in config["defaultTest"].loaded(project.folder)], project
    )
    written = [[test] for test in _written(config["tests"], project.folder, columns, project)]
    for scenario in config["scenarios"].loaded(project.folder):
        project.findings.leave_out_others(scenario.fields(), ("description", "config", "tests"), "a scenario's")
        if not scenario["config"].value:
            project.findings.leave_out(scenario, "a scenario with no `config` has no tests", "add `config: [{}]`")
        own = list(_written(scenario["tests"], project.folder, columns, project))
        for shared in _written(scenario["config"], project.folder, columns, project):
            written += [[shared, test] for test in own] or [[shared]]
    if not config["tests"].value and not config["scenarios"].value:  # promptfoo then runs the prompts once
        written = [[_Written(config.holding({}), project.folder)]]
    tests = []
    for layers in written:
        with project.findings.collecting():
            tests += [_with_defaults(test, default) for test in [_test(layers, project)] if test]
    return tests


def _written(tests: Entry, folder: Path, columns: Collection[str], project: Project) -> Iterator[_Written]:
    for item in tests.items():
        with project.findings.collecting():
            source = item["path"] if isinstance(item.value, dict) and "path" in item.value else item
            if not isinstance(source.value, str):
                yield _Written(item, folder)
                continue
            if "://" in source.value.removeprefix("file://"):
                item.give_up("tests are not fetched from another service", "download them, and name the file")
            name, _, sheet = source.value.partition("#")
            if name.endswith(CODE_FILES) or name.rpartition(":")[0].endswith(CODE_FILES):
                item.give_up("code that generates tests is not run", "save its tests as YAML, and name that file")
            for path in source.holding(name).files(folder):
                yield from _in_file(item, path, sheet or None, columns, project)


def _in_file(
    item: Entry, path: Path, sheet: str | None, columns: Collection[str], project: Project
) -> Iterator[_Written]:
    if path.suffix.lower() in (".yaml", ".yml"):
        yield from _written(replace(item.opened(path), in_tests_file=True), path.parent, columns, project)
        return
    if not (rows := read_rows(path, sheet=sheet, wanted=[*SPECIAL_COLUMNS, *columns])):
        item.refuse(f"{path} has no tests")
    for entry in map(Entry.of_row, rows):
        with project.findings.collecting():
            test = as_test(entry) if path.suffix.lower() in TABLES else replace(entry, in_tests_file=True)
            yield _Written(test, path.parent)


def _test(layers: Sequence[_Written], project: Project) -> Test | None:
    """One test from its layers, of which the last wins."""
    if not layers:
        return None
    entries = [layer.entry for layer in layers]
    return Test(
        entry=entries[-1],
        fields={key: value for entry in entries for key, value in entry.fields().items() if key not in _MERGED},
        variables={name: value for layer in layers for name, value in _variables(layer).items()},
        options={key: value for entry in entries for key, value in entry["options"].fields().items()},
        metadata={key: value for entry in entries for key, value in entry["metadata"].fields().items()},
        assertions=[item for entry in entries for item in entry["assert"].loaded(project.folder)],
    )


def _variables(test: _Written) -> dict[str, Entry]:
    given = test.entry["vars"]
    sources = [given]
    if isinstance(given.value, str | list):
        sources = [item.opened(path) for item in given.items() for path in item.files(test.folder)]
    return {name: source[name] for source in sources for name in source.expect(dict, {})}


def _with_defaults(test: Test, default: Test | None) -> Test:
    if default is None:
        return test
    stands_alone = "disableDefaultAsserts" in test.options and test.options["disableDefaultAsserts"].value is True
    return Test(
        entry=test.entry,
        fields={key: value for key, value in default.fields.items() if key != "description"} | test.fields,
        variables=default.variables | test.variables,
        options=default.options | test.options,
        metadata=default.metadata | test.metadata,
        assertions=test.assertions if stands_alone else default.assertions + test.assertions,
    )
