"""The forms in which games give masks and turns."""

import pytest

import thrust_rl
from support.commands import QUIRKS
from support.quirks import Duo, turns_in_parallel
from thrust_rl_simulator.envs.adapters import make_adapter


@pytest.mark.parametrize(
    ("form", "masks"),
    [("dict", [[0, 1, 1], [1, 0, 1]]), ("argument", [[0, 1, 1], [1, 0, 1]]), ("one", [[0, 0, 1]] * 2)],
)
def test_each_agent_gets_its_mask_from_action_masks(form, masks):
    assert [list(turn.mask) for turn in make_adapter(Duo(form)).reset(0).turns.values()] == masks


@pytest.mark.parametrize("env", ["Turns", "turns_in_parallel"])
def test_a_turn_based_game_in_either_form_is_played_by_its_masks_and_pays_in_full(env):
    assert thrust_rl.evaluate("random", f"{QUIRKS}:{env}", episodes=3)["returns"] == [3] * 3


def test_only_the_active_agent_of_a_parallel_game_has_a_turn():
    adapter = make_adapter(turns_in_parallel())
    events, movers = adapter.reset(0), []
    while events.turns:
        movers += events.turns
        events = adapter.step({agent: int(agent == "right") for agent in events.turns})
    assert (movers, list(events.endings)) == (["left", "right"] * 3, ["left", "right"])
