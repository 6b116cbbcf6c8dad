import re
from urllib.parse import unquote, urlsplit

import pytest
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from docs.reference import generate
from evalrunner.documents import read_yaml
from evalrunner.project import project_files
from evalrunner.schema_files import schema
from tests.docs.pages import PAGES, ROOT, blocks, every_page, name_of, spans, tokens

MACHINE_PATH = re.compile(rb"(?<![\w/.}~-])/(?:work|root|home|Users)/\w+|\.\./share[d]\b")


def fault_in(data):
    """Why this is no part of either config, told by the schema that knows more of its keys."""
    closest = max(map(schema, ("eval", "hillclimb")), key=lambda rules: len(rules["properties"].keys() & set(data)))
    error = best_match(Draft202012Validator(closest | {"required": []}).iter_errors(data))
    return error and f"{error.json_path}: {error.message}"


@every_page
def test_every_yaml_block_is_a_config_or_part_of_one(page, write):
    for block in blocks(page, "yaml", "yml"):
        data = read_yaml(write("block.yaml", block.content)).data
        is_table = isinstance(data, list) and block.content.startswith("# ")  # a file of rows, which its guide runs
        assert is_table or not fault_in(data), f"line {block.map[0] + 1}"


@pytest.mark.parametrize(
    "data",
    [{"grader": []}, {"graders": [{"type": "exact", "valeu": 1}]}, {"rounds": "many"}, {"rounds": 1, "repeats": 1}],
)
def test_a_wrong_yaml_block_would_be_caught(data):
    assert fault_in(data)


def anchors(page):
    """As GitHub makes them from headings."""
    parsed = tokens(page)
    headings = [parsed[index + 1] for index, token in enumerate(parsed) if token.type == "heading_open"]
    texts = ["".join(span.content for span in heading.children) for heading in headings]
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in texts}


def local_links(page):
    addresses = [span.attrs.get("href") or span.attrs["src"] for span in spans(page, "link_open", "image")]
    for address in map(urlsplit, addresses):
        if not address.scheme:
            yield (page.parent / unquote(address.path)).resolve() if address.path else page, address.fragment


@every_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{target}#{fragment}"
        for target, fragment in local_links(page)
        if not target.exists() or (fragment and fragment not in anchors(target))
    ]
    assert broken == []


def test_the_readme_lists_every_page_and_the_examples_page_every_example():
    def linked(page):
        return {target for target, _ in local_links(page)}

    assert {page for page in PAGES if page.is_relative_to(ROOT / "docs")} - linked(ROOT / "README.md") == set()
    assert {path.parent for path in ROOT.glob("evals/*/eval.yaml")} - linked(ROOT / "evals/README.md") == set()


def test_the_reference_is_up_to_date():
    folder = ROOT / "docs/reference"
    stale = [name for name, text in generate.pages().items() if (folder / name).read_text(encoding="utf-8") != text]
    assert not stale, "write it again with: uv run python docs/reference/generate.py"


def test_the_readme_gives_the_test_command_that_ci_runs():
    command = "\nuv run --group test pytest -n auto\n"
    assert command in (ROOT / "README.md").read_text(encoding="utf-8")
    assert command in (ROOT / ".ci/run").read_text(encoding="utf-8")


def test_no_file_cites_a_path_outside_the_project():
    files = [path for path in project_files(ROOT) if path.is_file() and not path.is_relative_to(ROOT / "tests/data")]
    assert ROOT / "README.md" in files
    assert {name_of(path): found for path in files if (found := MACHINE_PATH.findall(path.read_bytes()))} == {}
