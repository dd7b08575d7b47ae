"""Wrong arguments are told from a bug in the user's code, whatever the text of the error."""

import pytest

from thrust_rl_core.errors import ArgumentError, EnvironmentFailure, UsageError
from thrust_rl_core.user_code import importing


def plain(size=1):
    raise TypeError("got an unexpected keyword argument, or so this bug says")


def forwarding(**arguments):
    return plain(**arguments)


@pytest.mark.parametrize(
    ("maker", "arguments", "kind"),
    [
        (plain, {"colour": 1}, ArgumentError),
        (forwarding, {"colour": 1}, ArgumentError),
        (lambda needed: None, {}, ArgumentError),
        (plain, {"size": 2}, EnvironmentFailure),
        (forwarding, {}, EnvironmentFailure),
        (forwarding, {"size": 2}, EnvironmentFailure),
        (lambda **arguments: len(None), {"size": 2}, EnvironmentFailure),
    ],
)
def test_a_type_error_is_blamed_on_the_arguments_only_if_they_do_not_fit(maker, arguments, kind):
    with pytest.raises(kind):
        importing.build("it", maker, arguments=arguments, setting="--env-arg")


def test_an_error_keeps_its_problem_and_its_remedy_apart():
    error = UsageError("v1.2 is wrong. Really", "Use v2. Or v3.")
    assert (error.problem, error.remedy) == ("v1.2 is wrong. Really", "Use v2. Or v3.")
    assert str(error) == "v1.2 is wrong. Really. Use v2. Or v3."
