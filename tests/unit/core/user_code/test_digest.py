import pytest

from support.small import run_cell
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.user_code import importing
from thrust_rl_core.user_code.digest import code_digest, was_edited

FILES = {
    "maze/__init__.py": "",
    "maze/env.py": "import os\nfrom . import pay\nraise SystemExit\n",
    "maze/pay.py": "PAY = 1\n",
    "maze/unused.py": "",
    "entry.py": "def make():\n    from maze.env import Maze\n",
    "ids.py": "register('Maze-v0', entry_point='maze.env:Maze')\n",
}


@pytest.mark.parametrize("name", ["entry.py:make", "maze.env:Maze", "ids:Maze-v0"])
@pytest.mark.parametrize(
    ("file", "text", "changed"),
    [
        ("maze/pay.py", "PAY = 2\n", True),
        ("maze/__init__.py", "SIZE = 2\n", True),
        ("maze/pay.py", "\ufeff# What a step pays.\r\nPAY  =  1\r\n", False),
        ("maze/unused.py", "SIZE = 2\n", False),
    ],
)
def test_the_digest_follows_the_code_that_an_environment_imports(
    tmp_path, monkeypatch, name, file, text, changed
):
    def digest(folder, files):
        for each, source in files.items():
            (folder / each).parent.mkdir(parents=True, exist_ok=True)
            (folder / each).write_bytes(source.encode())
        monkeypatch.chdir(folder)
        return code_digest(EnvironmentSpec(name))

    before, after = digest(tmp_path / "one", FILES), digest(tmp_path / "two", FILES | {file: text})
    assert before and after
    assert (before != after) == changed


@pytest.mark.parametrize("name", ["CartPole-v1", "ale_py:ALE/Pong-v5", "absent.py:Maze", "absent:Maze"])
def test_code_that_is_installed_or_absent_has_no_digest(name):
    assert code_digest(EnvironmentSpec(name)) == ""


CELL = """
from functools import partial
GAIN, calls, count, last, each, SCALE = 1, [], 0, 0, 0, 9
def pay(x, bonus=3): return GAIN * x + bonus
class Base:
    size, made = 5, 0
    def __init__(self, width=0):
        Base.made += 1
        self.width = width
class Maze(Base):
    def step(self, action):
        global count
        count += 1
        calls.append(action)
        self.last = 1
        return sum(SCALE * pay(each) for each in [action])
    @property
    def done(self): return 7
maze = partial(Maze, width=2)
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("= 1,", "= 2,", True),
        ("* x", "/ x", True),
        ("bonus=3", "bonus=4", True),
        ("= 5", "= 6", True),
        ("0, 9", "0, 8", True),
        ("0, 0, 0, 9", "1, 1, 1, 9", False),
        ("width=2", "width=3", True),
        ("width=2)", "width=2); maze().step(1)", False),
        ("return 7", "return 8", True),
        ("class Base", "\n# A comment.\nOTHER = 1\nclass Base", False),
        ("[]", "[0]", False),
    ],
)
def test_the_digest_follows_what_was_defined_in_a_notebook(old, new, changed):
    def digest(cell):
        with importing.providing({"__main__:Maze": run_cell(cell)["maze"]}):
            return code_digest(EnvironmentSpec("__main__:Maze"))

    assert (digest(CELL) != digest(CELL.replace(old, new))) == changed


def test_digests_that_are_unknown_or_of_other_rules_show_no_edit():
    assert was_edited("a" * 16, "b" * 16)
    assert not any(was_edited("a" * 16, other) for other in ("", "a" * 16, "b" * 20))
