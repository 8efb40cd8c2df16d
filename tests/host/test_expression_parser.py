import contextlib
import random
import re

import pytest

from clkern.dtypes import BOOL, FLOAT32, INT8, UINT64
from clkern.errors import InvalidProblemError
from clkern.expr.emit import emit
from clkern.expr.inference import Typer
from clkern.expr.nodes import Input, walk
from clkern.expr.parser import CASTS, Call, Name, names_in, number, parse
from tests.support import ROOT

SYMBOLS = {name: Input(name, scalar) for name, scalar in zip("abcd", (FLOAT32, INT8, UINT64, BOOL), strict=True)}


def as_c(text):
    node = Typer(SYMBOLS, wide=False).node(parse(text, "expr"))
    return emit([node], 4, {leaf: leaf.name for leaf in walk([node]) if isinstance(leaf, Input)})


def test_precedence_is_pythons():
    power = Call("**", (Name("a"), number(2)))
    assert parse(" -a**2 + b\n", "expr") == Call("+", (Call("unary -", (power,)), Name("b")))
    assert parse("a if c else b", "expr") == parse("where(c, a, b)", "expr")
    assert names_in(parse("b * exp(a) + b", "expr")) == ["b", "a"]


def test_numbers_that_compare_equal_stay_distinct():
    assert len({parse(text, "expr") for text in ("1", "1.0", "True")}) == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a Python expression"),
        ("a +", "not a Python expression"),
        ("a; b", "not a Python expression"),
        ("a\0", "null"),
        ("a.real", "outside the language"),
        ("a[0]", "outside the language"),
        ("a @ b", "outside the language"),
        ("'a'", "outside the language"),
        ("1j", "outside the language"),
        ("lambda: a", "outside the language"),
        ("exp(x=a)", "outside the language"),
        ("exp(*a)", "outside the language"),
        ("print(a)", "unknown function 'print'"),
        ("exp(a, b)", "takes 1 argument"),
        ("a and b", "use &"),
        ("a < b < c", "chained comparisons"),
        pytest.param("-" * 500 + "a", "nested too deeply", id="deep"),
        pytest.param("a" * 5000, "the limit is 4096", id="long"),
        (3, "expected an expression as a str"),
    ],
)
def test_what_is_outside_the_language_is_refused(text, message):
    with pytest.raises(InvalidProblemError, match=message):
        parse(text, "expr")


@pytest.mark.parametrize("text", ["9**9**9**9", "a + 10**400", "b + 300", "b ** -1", "c + (1 << 1000)", "a << 1"])
def test_constants_and_operators_that_no_type_takes_are_refused(text):
    with pytest.raises(InvalidProblemError):
        as_c(text)


def test_an_unknown_function_is_told_those_of_the_manual_and_no_others():
    with pytest.raises(InvalidProblemError) as refusal:
        parse("order(a, b)", "expr")
    listed = set(str(refusal.value).partition("expected one of ")[2].split(", "))
    language = (ROOT / "docs" / "ops.md").read_text().partition("### The language")[2].partition("\n#")[0]
    assert "exp" in listed and listed - set(CASTS) <= set(re.findall(r"\w+", " ".join(language.split("`")[1::2])))


def test_a_repeated_subexpression_is_computed_once():
    statements, _ = as_c("exp(a) / (1 + exp(a))")
    assert sum("exp_" in statement for statement in statements) == 1


@pytest.mark.parametrize("form", ["({})**2", "({})**4", "int8(c < {})", "clip({}, -1, 300)", "int8({} < 1000)"])
def test_deep_nesting_stays_linear(form):
    text = "b"
    for _ in range(40):
        text = form.format(text)
    assert 40 <= len(as_c(text)[0]) < 1000


def test_random_text_is_typed_or_refused_cleanly():
    rng = random.Random(0)
    atoms = [*"abcde012", "-1", "300", "0.5", "-0.0", "1e999", "1e-999", "True", "2**63", "-2**63", "10**30", "None"]
    atoms += ["inf", "nan", "index(0)"]
    binary = [*"+-*/%&|^<@,", "//", "**", "<<", ">>", "==", ">=", "and"]
    calls = [*"-~+", "abs", "exp", "round", "relu", "gelu", "int8", "uint64", "bool", "float16", "bfloat16", "not"]
    calls += ["index", "random", "sign", "isnan"]

    def tree(depth):
        if depth == 0:
            return rng.choice(atoms)
        a, b, c = (tree(rng.randrange(depth)) for _ in range(3))
        forms = [f"({a} {rng.choice(binary)} {b})"] * 4
        return rng.choice([*forms, f"{rng.choice(calls)}({a})", f"clip({a}, {b}, {c})", f"({a} if {b} else {c})"])

    typed = 0
    for _ in range(6000):
        text = tree(3)
        if rng.random() < 0.2:
            cut = rng.randrange(len(text))
            text = text[:cut] + rng.choice("()[]{}.,:=#\\'\"\n\té\ud800") + text[cut + 1 :]
        with contextlib.suppress(InvalidProblemError):
            typed += bool(as_c(text)[1])
    assert 1000 < typed < 5000
