"""Any text can be written as a part of a file. Each format's own parser is the judge."""

import ast
import json
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from evalrunner.climb.parts import Part, read_part, with_parts
from evalrunner.climb.parts.spots import placeholder_fault
from evalrunner.errors import InputError

PIECES = ["'", '"', "'''", '"""', "\\", "\n", "\n", "\r\n", " ", "  ", "\t", "#", " #", ": ", "- ", "yes", "1e3", "---"]
PIECES += [
    "\0",
    "\x1b",
    "\x7f",
    "\x85",
    "\u2028",
    "\ufeff",
    "👩‍💻",
    "é",
    "word",
    "two words",
    "{x}",
    "\\N",
    "]",
    ",",
    "&a",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=12).map("".join)

# The text before a part, the ways in which the part may be written, and the text after it.
YAML_VALUES = ["old", "'old'", '"old"', "old\n    text", "|\n    old", ">-\n      old\n      text", "|+\n    old\n"]
FILES = [
    ("c.yaml", "a.p", "# é👩\na:\n  p: ", YAML_VALUES, "\n  q: 1  # two\n"),
    ("c.yaml", "a.p", "a:\n  p: &x !!str ", YAML_VALUES, "\n  # two\n\n  q: 1\n---\nb: 2\n"),
    ("c.yaml", "p", "p: ", YAML_VALUES[:3], "\n     # a block would take this in\n"),
    ("c.yaml", "a[1].p", "a:\n- 1\n- p: ", YAML_VALUES, ""),
    ("c.yaml", "a.0", "a:\n  - ", YAML_VALUES, "\n  - 2\n"),
    ("c.yaml", "a.p", "a: {p: ", YAML_VALUES[:3], ", q: 1}  # two\n"),
    ("c.json", "a[0].p", '{\n "é": 1.10, "a": [{"p": ', ['"old"', '"\\u00e9"'], ', "q": "old"}]\n}\n'),
    ("c.toml", "a.p", "# it's\n[\"a\"]\n'q' = 'old'\np = ", ['"old"', "'old'", '"""\nold"""', "'''old'''"], ' # "\n'),
    ("c.toml", "a[0].p[1]", '[[a]]\nr = {"s" = "old"}\np = [\n  ["old"],\n  ', ['"old"', "'old'"], ",\n]\n"),
    ("c.py", "P", "é = 'é'; P: str = ", ['"old"', "r'old'", '"""\\\nold\n"""', "r'''old'''", "'a' 'b'"], "  # two\n"),
    ("c.py", "A.P", "class A:\n\tP = (\n\t\t", ['"old"', '"word"  # one\n\t\t"word\\n"\n\t\t\'"\''], "\n\t)\n"),
    (
        "c.py",
        "A.f",
        "class A:\n  def f():\n    ",
        ['"old"', '"""Old.\n\n    Text.\n    """', 'r"""\n    Old."""'],
        "\n",
    ),
]


def as_the_app_reads(file, name, source):
    if file == "c.py":
        body = ast.parse(source.encode()).body
        if name == "A.f":
            docstring = ast.get_docstring(body[0].body[0], clean=False)
            return docstring.replace("\n    ", "\n").removeprefix("\n")
        return ast.literal_eval((body[-1] if name == "P" else body[0].body[0]).value)
    load = {"c.yaml": lambda text: next(yaml.safe_load_all(text)), "c.json": json.loads, "c.toml": tomllib.loads}
    value = load[file](source.removeprefix("\ufeff"))
    for step in name.replace("[", ".").replace("]", "").split("."):
        value = value[int(step) if step.isdigit() else step]
    return value


@settings(max_examples=250, deadline=None, derandomize=True)
@given(st.sampled_from(FILES), st.integers(0, 20), TEXTS, TEXTS, st.booleans())
def test_any_text_reads_back_exactly_and_every_other_byte_stays(sample, style, first, second, is_from_windows):
    file, name, before, values, after = sample
    old = values[style % len(values)]
    if is_from_windows:
        before, old, after = (text.replace("\n", "\r\n") for text in ("\ufeff" + before, old, after))
    part, source = Part(file, name), before + old + after

    for text in (first, second):  # the second starts from whatever style the first was given
        source = with_parts(source, {part: text})

        assert as_the_app_reads(file, name, source) == read_part(part, source) == text
        assert source.startswith(before)
        assert source.endswith(after)
        assert ("# one" in source) == ("# one" in old)
        assert not is_from_windows or "\n" not in source.replace("\r\n", "")


@pytest.mark.parametrize(
    ("file", "old", "text", "new"),
    [
        ("c.yaml", "p: Be kind.  # why\n", "Be brief.", "p: Be brief.  # why\n"),
        ("c.yaml", "p: Be kind.\n", "yes", 'p: "yes"\n'),
        ("c.yaml", "p: 'a'  # why\nq: 1\n", "One: 1\n\n# Two\n", "p: |  # why\n  One: 1\n\n  # Two\nq: 1\n"),
        ("c.yaml", "p: | # why\n    a\n\nq: 1\n", "  a\nb", "p: |4- # why\n      a\n    b\n\nq: 1\n"),
        ("c.yaml", "p: >\n  a\n", "word " * 13 + "end\nb\n", f"p: >\n  {'word ' * 11}word\n  word end\n\n  b\n"),
        ("c.yaml", "p: &x a\nq: *x\nr: !env HOME\n", "b c", "p: &x b c\nq: *x\nr: !env HOME\n"),
        ("c.yaml", "q: 1\n---\np: a\n", "b c", "q: 1\n---\np: b c\n"),
        ("c.json", '{"p" : "a"}', "é\n", '{"p" : "é\\n"}'),
        ("c.toml", "p = 'a' # why\n", "C:\\a\nb\n", "p = '''\nC:\\a\nb\n''' # why\n"),
        ("c.py", "p = 'a'\n", 'Say "a".\nb', "p = '''\\\nSay \"a\".\nb'''\n"),
        ("c.py", 'p = dedent("""\n  a\n""").strip()\n', "\n  b\n", 'p = dedent("""\n  b\n""").strip()\n'),
        (
            "c.py",
            'p = (\n  "a "  # why\n  "b "\n  "c"\n)\n',
            "a x\ny c",
            'p = (\n  "a "  # why\n  "x\\n"\n  "y "\n  "c"\n)\n',
        ),
        ("c.py", 'def p():\n    """A."""\n', "A.\n\nB.\n", 'def p():\n    """A.\n\n    B.\n    """\n'),
        ("c.py", 'p = """a"""\n', '"""; exit(); """', 'p = """\\"""; exit(); \\""\\""""\n'),
    ],
)
def test_a_text_is_written_as_a_person_would_write_it(file, old, text, new):
    assert with_parts(old, {Part(file, "p"): text}) == new


F_STRINGS = ['f"old {x!r:>5}"', "rf'''{x!r:>5}\n{{'''", 'f"""\\\n{x!r:>5}\n"""', '("{word" # one\n f"{x!r:>5}" "}")']


@settings(max_examples=80, deadline=None, derandomize=True)
@given(st.sampled_from(F_STRINGS), TEXTS, TEXTS)
def test_any_text_around_an_f_strings_placeholder_stays_text(old, before, after):
    text = "{x!r:>5}".join(each.replace("{", "{{").replace("}", "}}") for each in (before, after))
    names = {"x": "a"}

    exec(with_parts(f"P = {old}\n", {Part("c.py", "P"): text}), names)

    assert names["P"] == f"{before}  'a'{after}"


@pytest.mark.parametrize("text", ["${x} {y}", "${x} {exit()}", "${x.key}", "${x:{y}}", "${x} {"])
def test_an_f_string_gets_no_new_code(text):
    with pytest.raises(InputError, match="cannot be written"):
        with_parts('P = f"${x}"', {Part("c.py", "P"): text})


@pytest.mark.parametrize("name", ["m.gpt-4.1.p", 'm."gpt-4.1".p', "m['gpt-4.1'].p"])
def test_a_key_may_have_a_dot(name):
    assert read_part(Part("c.yaml", name), "m: {gpt-4.1: {p: this}, gpt-4: {p: other}}") == "this"


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("Hi {name}, {n:>3}", "{n:>3} {name} {name} {{}}", None),
        ("Hi {name}", "Hi", "drops the placeholder {name}"),
        ("Hi {name}", "Hi {name} {name.__class__}", "adds {name.__class__}"),
        ("Hi {name}", 'Hi {name}. Reply {"a": 1}', "write other braces twice"),
        ("Hi {name}", "Hi {name} }", "a brace with no partner"),
        ("Hi {} and {}", "Hi {}", "number or order"),
        ('Hi {name}. Reply {"a": 1}', 'Hi {name}. Reply {"b": 2}', None),  # the app cannot be using .format()
        ('Hi {name}. Reply {"a": 1}', "Hi", "drops the placeholder {name}"),
        ("{{ a }}", 'Well, {{a}} {"b": 1}', None),
        ("{{ a }}", "{{ a }} {% include 'x' %}", "adds {% include"),
        ("${a} costs $5", "${a} ${oc.env:KEY}", "adds ${oc.env:KEY}"),
        ("Hi %(name)s", "Hi %(name)s, 5% off", "adds %"),
        ("Be 100% sure.", "Use {braces}, {{ more }}, $HOME and %s.", None),
    ],
)
def test_a_patch_keeps_the_placeholders_of_a_template(old, new, fault):
    found = placeholder_fault(old, new)

    assert fault in found if fault else found is None
