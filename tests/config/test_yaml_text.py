import contextlib

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from lethe_ray.config.yaml_text import MAX_BYTES, BadYaml, decode, dump, parse

texts = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)
tricky = st.sampled_from(["1e-4", "no", "null", "~", "2026-12-25", "0x10", "a: b", "# c", "*x", "", " ", "=", "<<"])
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | texts | tricky
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts | tricky, inner), max_leaves=8)


@given(values)
@example({"\x85": ["a\x85b", "a\u2028 b", "a\n"]})
def test_what_is_dumped_reads_back_the_same(value):
    assert repr(parse(dump({"key": value})).value) == repr({"key": value})


@given(st.text(st.sampled_from(list("ab1 :-[]{},&*!#?|>'\"%\n\t.<=")), max_size=30) | st.binary(max_size=20))
def test_any_input_is_read_or_refused_and_what_is_read_is_stable(content):
    with contextlib.suppress(BadYaml):
        value = parse(decode(content if isinstance(content, bytes) else content.encode())).value
        assert repr(parse(dump(value)).value) == repr(value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_files_as_people_save_them(encoding, ending):
    lines = ["lr: 1e-4", "root: mes données/été", "name: 2026-12-25", "label: no"]
    parsed = parse(decode(ending.join(lines).encode(encoding)))
    assert parsed.value == {"lr": 0.0001, "root": "mes données/été", "name": "2026-12-25", "label": "no"}
    assert parsed.lines["name",] == 3


def test_anchors_and_merges_work():
    assert parse("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}").value["b"] == {"p": 1, "q": 3}


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("content", "cause", "line"),
    [
        (b"a:\n  b: 1\n  b: 2", "a.b is given twice, first on line 2", 3),
        (b"a:\n\tb: 1", "Use spaces, not tabs", 2),
        ("a: 1\nb:\N{NO-BREAK SPACE}\n  c: 2".encode(), "Line 2 has a no-break space", 3),
        (b"a: [1, 2\nb: 3", "Check the indentation, brackets and quotes", 2),
        (b"a: 1\nb: caf\xe9", "Save the file as UTF-8", 2),
        (b"a: !!python/object/apply:os.getcwd []", "could not determine a constructor", 1),
        (b"a: &x [*x]", "inside its own anchor", 1),
        (b"a: " + b"[" * 5000, "nested more than 16 deep", 1),
        (LAUGHS.encode(), "over 20,000 values with aliases expanded", 5),
        (b"#" * (MAX_BYTES + 1), "larger than 64 KiB", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause_and_the_line(content, cause, line):
    with pytest.raises(BadYaml, match=cause) as caught:
        parse(decode(content))
    assert caught.value.line == line
