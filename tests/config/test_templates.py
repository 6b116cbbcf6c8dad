from concurrent.futures import ThreadPoolExecutor

import pytest

from evalrunner.templates import TemplateError, render, render_data, template_names
from evalrunner.user_json import json_path

VALUES = {"input": {"items": ["é", 2], "note": "<{{ secret }}>"}, "name": "Zoë", "none": None, "empty": None}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ input }}\n", '{"items": ["é", 2], "note": "<{{ secret }}>"}\n'),
        ("{{ input.note }} {{ input.items }}\n", '<{{ secret }}> ["é", 2]\n'),
        ("{{ input.note | tojson }}", '"<{{ secret }}>"'),
        ("{{ input.items | map('upper') | join('\n') | indent(2) }}", "É\n  2"),
        ("[{{ empty }}][{{ empty | string }}]", "[][]"),
        ("{% for item in input.items %}{{ loop.index }}/{{ loop.length }}:{{ item }} {% endfor %}", "1/2:é 2/2:2 "),
        ("{{ missing | default('none') }}{% if missing is defined %}!{% endif %}", "none"),
        (
            "{{ ', '.join(input.items) }} {{ name.replace('ë', 'e') | upper }} {{ '%.2f' | format(1.5) }}",
            "é, 2 ZOE 1.50",
        ),
        ("{% for key, value in {'a': 1}.items() %}{{ key }}={{ value }}{% endfor %}", "a=1"),
        ("{{ name if not name }}{% filter upper %}a{% endfilter %}", "A"),
        ("{% macro hi(who) %}Hi {{ who }}{% endmacro %}{{ hi(name) }}, {{ hi(input.items) }}", 'Hi Zoë, Hi ["é", 2]'),
        ("{{ 'one two three' | wordwrap(7) }} {{ range(3) | batch(2) }}", "one two\nthree [[0, 1], [2]]"),
        ("{{ '{}: {:.1f}'.format(name, 2) }}", "Zoë: 2.0"),
        ('{"a": {"b": 1}} {% raw %}{{ x }}{% endraw %}', '{"a": {"b": 1}} {{ x }}'),
    ],
)
def test_templates_print_data_as_json_and_never_render_a_value(template, text):
    assert render(template, VALUES) == text


def test_a_lone_expression_keeps_its_type():
    body = {"a": "{{ input.items }}", "b": ["{{ empty }}", "hi {{ name }}", "{{ name }}{{ name }}", 1]}

    assert render_data(body, VALUES) == {"a": ["é", 2], "b": [None, "hi Zoë", "ZoëZoë", 1]}


def test_only_outside_names_are_listed():
    assert template_names("{% for x in rows %}{{ x }}{{ city | upper }}{% endfor %}{{ range(2) }}") == {"rows", "city"}


@pytest.mark.parametrize(
    "template",
    [
        "{{ missing }}",
        "{{ input.missing }}",
        "{{ [missing] }}",
        "{{ name.__class__ }}",
        "{{ name.upper }}",
        "{{ input.clear() }}",
        "{% include 'eval.yaml' %}",
        "{{ '{0.__class__}'.format(name) }}",
        "{{ '{}'.format(missing) }}",
        "{{ input.items | random }}",
        "{{ 1 / 0 }}",
        "{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}",
        "{{ 'x' * 10 ** 12 }}",
        "{{ 'x' * 50_000_001 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ '%999999999999d' % 1 }}",
        "{{ '{:999999999999}'.format(1) }}",
        "{{ name.ljust(10 ** 12) }}",
        "{{ name | center(10 ** 12) }}",
        "{{ 'a\nb' | indent(10 ** 12) }}",
        "{{ ('x' * 10 ** 6) | replace('x', 'x' * 10 ** 6) }}",
        "{{ ('x' * 10 ** 6).join(range(10 ** 5)) }}",
        "{% macro f() %}{{ f() }}{{ f() }}{% endmacro %}{{ f() }}",
    ],
    ids=lambda template: template[:40],
)
def test_a_template_that_is_wrong_reaches_out_or_does_too_much_is_refused(template):
    with pytest.raises(TemplateError):
        render(template, VALUES)

    assert render("{{ name | upper }}", VALUES) == "ZOË"


def test_threads_each_get_their_own_text():
    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(lambda n: render("{{ n + 1 }}", {"n": n}), range(200)))

    assert texts == [str(n + 1) for n in range(200)]


@pytest.mark.parametrize(
    ("path", "found"),
    [("$.a[0].b", [0]), ("a.0.b", [0]), ("a[-1].b", [None]), ("$.a[*].b", [0, None]), ("a.2.b", []), ("$['x y']", [1])],
)
def test_json_paths_come_in_both_styles(path, found):
    assert json_path({"a": [{"b": 0}, {"b": None}], "x y": 1}, path) == found


def test_a_malformed_json_path_is_an_error_not_an_empty_result():
    with pytest.raises(ValueError, match="not valid"):
        json_path({}, "$.a[")
