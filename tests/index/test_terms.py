import pytest

from vecdsl.index import rules
from vecdsl.index.facts import Facts
from vecdsl.index.terms import Term, symbol

x, y = symbol("x", 0), symbol("y", 1)


def test_equal_polynomials_are_equal_terms():
    assert (x + y) * (x - y) == x * x - y * y
    assert hash(x * y + 1) == hash(Term(1) + y * x)
    assert x + y - x - y == Term()
    assert x * y != x * x


@pytest.mark.parametrize("dividend", [x * y + y * 3 + 2, x * x * 3 + 1, Term(5), y * -1])
@pytest.mark.parametrize("divisor", [y, x * 2 + 1, x + y])
def test_division_leaves_its_remainder(dividend, divisor):
    quotient, remainder = divmod(dividend, divisor)
    assert quotient * divisor + remainder == dividend


@pytest.mark.parametrize("a", [-7, -6, 0, 7])
@pytest.mark.parametrize("b", [-3, -1, 0, 1, 3])
def test_constants_divide_as_in_python_and_zero_gives_zero(a, b):
    quotient, remainder = divmod(a, b) if b else (0, 0)
    assert rules.floordiv(Term(a), Term(b), Facts()) == Term(quotient)
    assert rules.mod(Term(a), Term(b), Facts()) == Term(remainder)


def test_shifted_copies_share_an_atom():
    facts = Facts()
    assert rules.minimum([x + 3, y + 4], facts) - rules.minimum([y + 1, x], facts) == Term(3)
    assert rules.floordiv(x + 9, Term(4), facts) - rules.floordiv(x + 1, Term(4), facts) == Term(2)


def test_a_block_that_divides_the_divisor_has_one_quotient():
    within, beyond = (
        Facts().assuming(y - low, Term(low + n) - y) for low, n in ((16, 15), (0, 16))
    )
    assert rules.floordiv(x * 16 + y, Term(48), within) == rules.floordiv(x + 1, Term(3), within)
    remainder = rules.mod(x + 1, Term(3), within) * 16 + y - 16
    assert rules.mod(x * 16 + y, Term(48), within) == remainder
    assert y.variables <= rules.floordiv(x * 16 + y, Term(48), beyond).variables


def test_linear_terms_do_not_import_sympy(fresh_process):
    source = """
        import sys
        from vecdsl.index.terms import symbol
        x = symbol("x", 0)
        x * 3 + x
        print("sympy" in sys.modules)
        x * x
        print("sympy" in sys.modules)
    """
    assert fresh_process(source).split() == ["False", "True"]
