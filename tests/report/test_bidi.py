import pytest

from evalrunner.report.text import sentence


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ('got "a <b>"', "got &#34;a &lt;b&gt;&#34;"),
        ('"א 1" is missing', "<bdi dir='ltr'>&#34;<bdi>א 1</bdi>&#34; is missing</bdi>"),
        ("אב גד, הו: 5 of 6 failed", "<bdi dir='ltr'><bdi>אב גד</bdi>, <bdi>הו</bdi>: 5 of 6 failed</bdi>"),
        ("התשובה על API שגויה.", "<bdi dir='rtl'>התשובה על API שגויה.</bdi>"),
        ("it's א, isn't it", "<bdi dir='ltr'>it&#39;s <bdi>א</bdi>, isn&#39;t it</bdi>"),
    ],
)
def test_a_sentence_keeps_its_own_direction_and_each_value_in_it_keeps_its_own(text, shown):
    assert sentence(text) == shown
