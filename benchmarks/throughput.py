"""Steps trained on in a second: default A2C on CartPole, beside Stable-Baselines3's A2C.

Runs take turns, so that both meet the same noise. Start-up is left out on both sides.
"""

import statistics
import time

import torch
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

import harness

ROUNDS = 5
FLEETS = (1, 4, 16)


def baseline(copies: int, steps: int, seed: int) -> float:
    model = A2C("MlpPolicy", make_vec_env("CartPole-v1", copies, seed=seed), seed=seed, device="cpu")
    model.learn(5 * copies)
    start = time.perf_counter()
    model.learn(steps)
    return steps / (time.perf_counter() - start)


def main() -> None:
    torch.set_num_threads(1)  # faster for networks this small
    print(harness.machine())
    rates: dict[str, list[float]] = {}
    dropped = dict.fromkeys(FLEETS, 0.0)
    for seed in range(ROUNDS):
        rates.setdefault("SB3, its default of 1 copy", []).append(baseline(1, 5_000, seed))
        rates.setdefault("SB3, the RL Zoo's 8 copies", []).append(baseline(8, 30_000, seed))
        for fleet in FLEETS:
            result = harness.train("CartPole-v1", "--steps", 500_000, "--simulators", fleet, "--seed", seed)
            trained = result["env_steps"] - result["dropped_steps"]
            rates.setdefault(f"thrust-rl, {fleet} simulators", []).append(trained / result["seconds"])
            dropped[fleet] += result["dropped_steps"] / result["env_steps"] / ROUNDS

    medians = {name: statistics.median(values) for name, values in rates.items()}
    best = max(rate for name, rate in medians.items() if name.startswith("SB3"))
    for name, values in rates.items():
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        print(f"{name}: {medians[name]:,.0f} steps/s ({spread}), {medians[name] / best:.1f}× the faster SB3")
    print("dropped: " + ", ".join(f"{share:.2%} with {fleet}" for fleet, share in dropped.items()))
    if medians["thrust-rl, 1 simulators"] < 10 * best or dropped[1] >= 0.01:
        raise SystemExit("missed: 10× the steps a second, with under 1% dropped")


if __name__ == "__main__":
    main()
