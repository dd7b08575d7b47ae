"""Arguments that are secrets. Settings hold `{secret}` in their place, so none is stored or shown."""

import os
import re
from collections.abc import Callable
from typing import Any

from thrust_rl_core.errors import UsageError

PLACEHOLDER = "{secret}"
VARIABLE_PREFIX = "THRUST_RL_SECRET_"
_KEY = r"(API|ACCESS|ACCOUNT|AUTH|SECRET|PRIVATE|LICEN[CS]E)_?KEY|PASSWORD|PASSWD|PASSPHRASE|PWD|SECRET"
_NAME_OF_NUMBER = re.compile(rf"(^|_)({_KEY})$")  # a token that is a number is more often a word's index
_NAME_OF_TEXT = re.compile(rf"(^|_)({_KEY}|TOKEN|CREDENTIALS?|AUTHORIZATION)$")
_URL_WITH_PASSWORD = re.compile(r"://[^/:@\s]*:[^/@\s]+@")
_SHORTEST_SCRUBBED = 4

known: dict[str, Any] = {}  # the values that this process was given, which its children get down a pipe


def masked(arguments: dict[str, Any], owner: str = "", is_stored: bool = False) -> dict[str, Any]:
    """Take the secrets out, and remember them. One that `is_stored` yields to one that was given."""

    def mask(name: str, value: Any) -> Any:
        if value == PLACEHOLDER or not _is_secret(name, value):
            return value
        known[name] = known.get(name, value) if is_stored else value
        return PLACEHOLDER

    return dict(_mapped(mask, arguments, owner.rpartition(":")[2]))


def revealed(arguments: dict[str, Any], owner: str = "") -> dict[str, Any]:
    """Put the secrets back, for the code that takes them."""

    def reveal(name: str, value: Any) -> Any:
        if value != PLACEHOLDER:
            return value
        if (secret := known.get(name, os.environ.get(VARIABLE_PREFIX + name))) is None:
            raise UsageError(
                f"the argument {name.lower()} is a secret, so it is not stored or sent",
                f"Give it again, or set {VARIABLE_PREFIX}{name} on this host.",
            )
        return secret

    return dict(_mapped(reveal, arguments, owner.rpartition(":")[2]))


def scrubbed(text: str) -> str:
    """Return a text, such as an error of the user's code, without the secrets that it quotes."""
    variables = (value for name, value in os.environ.items() if name.startswith(VARIABLE_PREFIX))
    for secret in map(str, (*known.values(), *variables)):
        if len(secret) >= _SHORTEST_SCRUBBED:
            text = text.replace(secret, PLACEHOLDER)
    return text


def _is_secret(name: str, value: Any) -> bool:
    if isinstance(value, str):
        return bool(value and (_NAME_OF_TEXT.search(name) or _URL_WITH_PASSWORD.search(value)))
    return type(value) is int and bool(_NAME_OF_NUMBER.search(name))


def _mapped(change: Callable[[str, Any], Any], value: Any, path: str) -> Any:
    """Change each plain value, by the name of its variable: `db.apiKey` has `DB_API_KEY`."""
    if isinstance(value, dict):
        return {key: _mapped(change, each, f"{path}_{key}") for key, each in value.items()}
    if isinstance(value, list):
        return [_mapped(change, each, f"{path}_{index}") for index, each in enumerate(value)]
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|\W+", "_", path)
    return change(words.strip("_").upper(), value)
