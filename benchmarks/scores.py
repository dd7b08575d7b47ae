"""Scores of A2C and PPO on standard tasks: the last policy, over 100 greedy episodes, on 3 seeds."""

import harness

# The command of each, and its number of seeds.
TASKS = {
    "acrobot": ("Acrobot-v1 --steps 2e5", 3),
    "lunar-lander-a2c": ("LunarLander-v3 --preset lunar-lander --steps 1.5e5", 3),
    "lunar-lander-ppo": ("LunarLander-v3 --algo ppo --steps 1e6 --set lr_decay_steps=1e6", 3),
    "pendulum-a2c": ("Pendulum-v1 --algo a2c --preset pendulum --steps 1e6", 3),
}

if __name__ == "__main__":
    for name in harness.choose(__doc__, TASKS):
        command, seeds = TASKS[name]
        results = [
            harness.train(*command.split(), "--seed", seed, evaluate=("--episodes", 100))
            for seed in range(seeds)
        ]
        scores, times = (
            [round(each["eval"]["mean_return"]) for each in results],
            [each["wall_seconds"] for each in results],
        )
        print(f"{command}: {scores} in {harness.spread(times)} s", flush=True)
        harness.draw(name, {command: results})
