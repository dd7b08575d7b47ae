"""Several agents with PPO, beside random play on the same episodes. Seeds are 0, 1 and 2."""

import harness

SPREAD, TALK = "mpe2.simple_spread_v4:parallel_env", "mpe2.simple_speaker_listener_v4:parallel_env"
PARTICLES = ("--envs", 8, "--set", "ppo.gamma=0.9")
TASKS = {
    "spread-shared": (SPREAD, *PARTICLES, "--steps", 200_000),
    "spread-separate": (SPREAD, *PARTICLES, "--steps", 200_000, "--set", "policies=separate"),
    "speaker-listener": (TALK, *PARTICLES, "--steps", 100_000),
    "tic-tac-toe": (
        "pettingzoo:classic/tictactoe-v3",
        "--envs",
        16,
        "--steps",
        200_000,
        "--set",
        "self_play.enabled=true",
    ),
}

if __name__ == "__main__":
    for name in harness.choose(__doc__, TASKS):
        match = name == "tic-tac-toe"
        trial = (
            "--baseline",
            *(("--opponent", "random", "--episodes", 1000) if match else ("--episodes", 100)),
        )
        for seed in range(3):
            result = harness.train(*TASKS[name], "--algo", "ppo", "--seed", seed, evaluate=trial)
            scores = result["eval"]
            line = "{mean_return:.2f} ± {std_return:.2f}, at random {random_mean_return:.2f}".format(**scores)
            outcomes = ", {wins} wins, {draws} draws, {losses} losses".format(**scores) if match else ""
            print(f"{name}, seed {seed}: {line}{outcomes}, in {result['wall_seconds']:.0f} s", flush=True)
