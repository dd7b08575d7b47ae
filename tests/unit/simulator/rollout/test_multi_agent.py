"""Several agents: who follows which policy, and what is recorded of them."""

import numpy as np
import pytest
from pettingzoo.classic import tictactoe_v3

import thrust_rl
from support.commands import GAMES
from support.data import make_algorithm, make_spaces
from support.games import Teams
from support.rows import to_rows
from thrust_rl_core.config import load_config
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import UsageError
from thrust_rl_core.policy.snapshot import Snapshot
from thrust_rl_core.v1.learner_pb2 import Role, Welcome
from thrust_rl_learner.admission.policy_specs import PolicySpecs
from thrust_rl_simulator.evaluation.episodes import EpisodeRunner, Lineup, Player
from thrust_rl_simulator.evaluation.series import summary
from thrust_rl_simulator.rollout.runner import RolloutRunner

TIC_TAC_TOE = f"{tictactoe_v3.__name__}:env"
ALIKE = {name: make_spaces() for name in ("red 1", "red 2", "blue/1")}
UNLIKE = ALIKE | {"blue/1": make_spaces("box")}


def cast(agents, policies):
    return PolicySpecs.of_agents(load_config({"policies": policies}, environ={}), agents)


@pytest.mark.parametrize(
    ("agents", "policies", "roles"),
    [
        (ALIKE, "auto", {"*": "default"}),
        (UNLIKE, "auto", {"blue/1": "blue_1", "red 1": "red_1", "red 2": "red_2"}),
        (ALIKE, "separate", {"blue/1": "blue_1", "red 1": "red_1", "red 2": "red_2"}),
        (UNLIKE, {"*": "rest", "red*": "red"}, {"red*": "red", "*": "rest"}),
    ],
)
def test_agents_share_a_policy_or_have_their_own(agents, policies, roles):
    assert cast(agents, policies).roles == tuple(roles.items())


@pytest.mark.parametrize(
    ("agents", "policies", "reason"),
    [
        (UNLIKE, "shared", "red 1 cannot share a policy with blue/1: its action space"),
        (ALIKE, {"red*": "red"}, "the agent blue/1 has no policy"),
        (ALIKE, {"*": "all", "green": "green"}, "no agent follows the policy green"),
        ({"": make_spaces()}, {"*": "all"}, "need a PettingZoo environment"),
    ],
)
def test_a_mapping_that_cannot_work_is_explained(agents, policies, reason):
    with pytest.raises(UsageError, match=reason):
        cast(agents, policies)


def play(name, cuts, opponents=(), **welcome):
    rollout = RolloutRunner(EnvironmentSpec(name))
    rollout.begin(Welcome(copies=1, roles=[Role(pattern="*", policy_id="default")], **welcome))
    spaces = next(iter(rollout.agents.values()))
    actor = make_algorithm("a2c", spaces).actor()
    rollout.opponents = {"default": [Snapshot(version, actor, spaces.to_json()) for version in opponents]}
    snapshots = {"default": Snapshot(9, actor, spaces.to_json())}
    return [chunk for steps in cuts for chunk in rollout.collect(snapshots, steps, lambda: False)]


@pytest.mark.parametrize("cuts", [[12], [1] * 6])
def test_agents_that_come_and_go_each_have_their_own_episode(cuts):
    chunks, steps = play(f"{GAMES}:Shifts", cuts), {}
    for fragment, _ in chunks:
        for row, place in zip(to_rows(fragment).rows, fragment.rows, strict=True):
            seen = fragment.observations[0][place : place + 2, 0].tolist()
            steps.setdefault(row.agent_id, []).append(
                (row.step, *seen, row.reward, row.terminated, row.truncated)
            )
    assert steps == {
        str(k): [
            (n, k + n, k + n + 1, k + n + 1, n == 2 and k % 2 == 0, n == 2 and k % 2 == 1) for n in range(3)
        ]
        for k in range(4)
    }
    assert [(each.agent_id, each.total_reward) for chunk in chunks for each in chunk.episodes] == [
        (str(k), 3 * k + 6) for k in range(4)
    ]


def test_in_a_turn_based_game_a_step_runs_to_the_agents_next_turn_and_the_loser_hears_of_it():
    chunks = play(TIC_TAC_TOE, [7] * 40)
    returns = [each.total_reward for chunk in chunks for each in chunk.episodes]
    assert (sum(returns), set(returns) >= {-1, 1}) == (0, True)
    for fragment, episodes in chunks:
        columns, marks = fragment.columns, fragment.observations[1].sum(axis=(1, 2, 3))
        going_on = ~columns["terminated"]
        assert (marks[fragment.rows + 1] - marks[fragment.rows] == 2)[going_on].all()
        assert not columns["reward"][going_on].any()
        assert columns["reward"][~going_on].tolist() == [each.total_reward for each in episodes]
        np.testing.assert_array_equal(columns["action_mask"].sum(axis=1), 9 - marks[fragment.rows])


def test_against_a_past_snapshot_only_one_seat_is_recorded():
    chunks = play(TIC_TAC_TOE, [50] * 4, opponents=[1, 2], past_opponent_share=1)
    episodes = [each for chunk in chunks for each in chunk.episodes]
    assert {version for chunk in chunks for version in chunk.fragment.columns["policy_version"]} == {9}
    assert {each.agent_id for each in episodes} == {"player_1", "player_2"}
    seats = [each.agent_id for each in episodes]
    assert any(seats[index : index + 3] == [seats[index]] * 3 for index in range(len(seats) - 2))


def test_an_untidy_parallel_game_is_recorded_as_a_tidy_one():
    episodes = [each for chunk in play(f"{GAMES}:Untidy", [14]) for each in chunk.episodes]
    lengths = {each.agent_id: each.length for each in episodes}
    assert (len(episodes), lengths) == (4, {"red_0": 1, "red_1": 3, "blue_0": 3, "blue_1": 3})


def test_a_last_observation_is_kept_though_the_game_reuses_its_array():
    ((fragment, _),) = play(f"{GAMES}:OneBoard", [2])
    assert fragment.observations[0][:, 0].tolist() == [0, 2, 1, 2]


def test_in_a_match_the_agents_of_one_policy_are_one_side():
    env = Teams()
    spaces = make_spaces(env.action_space(""), env.observation_space(""))
    roles = (("red*", "red"), ("blue*", "blue"))

    def always(action):
        actor = make_algorithm("a2c", spaces).actor()
        actor.weights["layers.2.bias"][action] = 9
        return Player({name: Snapshot(0, actor, spaces.to_json(), {}, name, roles) for _, name in roles}, 0)

    runner, lineup = EpisodeRunner(env, "Teams", 9), Lineup(always(1), always(0))
    result = summary([runner.play(lineup, 0, index) for index in range(4)])
    assert (result["mean_return"], result["wins"], list(result["seats"])) == (2, 4, ["red", "blue"])


def test_random_play_has_no_policy_to_pick():
    with pytest.raises(UsageError, match="random play has no policies"):
        thrust_rl.evaluate("random", f"{GAMES}:Teams", policy="red")


def test_self_play_follows_the_welcome_of_each_generation():
    rollout, roles = RolloutRunner(EnvironmentSpec(TIC_TAC_TOE)), [Role(pattern="*", policy_id="default")]
    spaces = rollout.agents["player_1"]
    snapshot = Snapshot(9, make_algorithm("a2c", spaces).actor(), spaces.to_json())
    rollout.opponents = {"default": [Snapshot(1, snapshot.actor, snapshot.spaces)]}
    for share in (0, 1, 0):
        rollout.begin(Welcome(copies=1, roles=roles, past_opponent_share=share))
        _, (chunk,) = (rollout.collect({"default": snapshot}, 200, lambda: False) for _ in range(2))
        # A game in which both seats are recorded is won by one of them, and lost by the other.
        totals = np.cumsum([each.total_reward for each in chunk.episodes])
        assert (np.ptp(totals) <= 2) == (share == 0)
