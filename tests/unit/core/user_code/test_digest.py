import pytest

from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.user_code import importing
from thrust_rl_core.user_code.digest import code_digest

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
GAIN, calls, PRIZES = 1, [], {"goal": 10}
def pay(x, bonus=3): return GAIN * x + bonus + PRIZES["goal"]
class Base:
    size, made = 5, 0
    def __init__(self, width=0):
        Base.made += 1
        self.width = width
class Maze(Base):
    def step(self, action):
        calls.append(action)
        self.last = 1
        return [pay(each) for each in action]
    @property
    def done(self): return 7
maze = Maze(2)
"""


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("= 1,", "= 2,", True),
        ("* x", "/ x", True),
        ("bonus=3", "bonus=4", True),
        ("= 5, 0", "= 6, 0", True),
        ("= 5, 0", "= 5, 3", False),
        ("10}", "11}", True),
        ("Maze(2)", "Maze(3)", True),
        ("Maze(2)", "Maze(2); maze.step([])", False),
        ("return 7", "return 8", True),
        ("class Base", "\n# A comment.\nOTHER = 1\nclass Base", False),
        ("[]", "[0]", False),
    ],
)
def test_the_digest_follows_what_was_defined_in_a_notebook(old, new, changed):
    def digest(cell):
        exec(cell, namespace := {"__name__": "__main__"})
        with importing.providing({"__main__:Maze": namespace["maze"]}):
            return code_digest(EnvironmentSpec("__main__:Maze"))

    assert (digest(CELL) != digest(CELL.replace(old, new))) == changed
