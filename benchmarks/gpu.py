"""Updates a second on a GPU, beside Stable-Baselines3 on the same card, at equal sizes.

Each entrant steps a cheap task as it trains. With the case `cpu`, the same runs are made without a GPU.
"""

import json

import harness

SIZES = {"batch_size": 256, "train_freq": 1, "gradient_steps": 1, "learning_starts": 300}
# The task, the peer, and the steps that it takes for each update.
ENTRANTS = {
    "a2c": ("CartPole-v1", "stable_baselines3", "A2C", 256, {"copies": 32, "n_steps": 8}),
    "ppo": (
        "CartPole-v1",
        "stable_baselines3",
        "PPO",
        2048,
        {"n_steps": 256, "batch_size": 256, "n_epochs": 4},
    ),
    "dqn": ("CartPole-v1", "stable_baselines3", "DQN", 1, SIZES),
    "sac": ("Pendulum-v1", "stable_baselines3", "SAC", 1, SIZES),
}
REPLAY = {"hidden": [256, 256], "batch_size": 256}
OURS = {
    "a2c": {"batch_size": 256},
    "ppo": {"batch_size": 2048, "minibatch_size": 256, "epochs": 4},
    "dqn": REPLAY,
    "sac": REPLAY,
}


def ours(algo: str, device: str) -> float:
    """Return the pace of the last half of a short run, so that setting up is left out."""
    settings = [word for key, value in OURS[algo].items() for word in ("--set", f"{algo}.{key}={value}")]
    options = ("--algo", algo, "--device", device, "--max-time", "15s", "--set", "evaluation.episodes=0")
    history = harness.train(ENTRANTS[algo][0], *options, *settings)["history"]
    first, last = history[len(history) // 2], history[-1]
    return (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])


def theirs(algo: str, device: str) -> float:
    env, library, name, steps, settings = ENTRANTS[algo]
    options = ("--warm-up", 400, "--steps", max(800, 50 * steps), "--settings", json.dumps(settings))
    result = harness.peer(library, name, env, "--device", device, *options)
    return result["env_steps"] / steps / result["seconds"]


if __name__ == "__main__":
    for device in harness.choose(__doc__, ["cuda", "cpu"]):
        for algo in ENTRANTS:
            rates = f"{ours(algo, device):,.1f} updates/s, and SB3 {theirs(algo, device):,.1f}"
            print(f"{algo} on {device}: {rates}", flush=True)
