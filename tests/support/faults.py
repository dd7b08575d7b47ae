"""Kills, freezes and partitions a real cluster at random, and then audits its journal."""

import itertools
import json
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from support.commands import all_fall_silent, free_address, until
from support.relay import Relay
from thrust_rl import Admin, ThrustError

JOURNAL = str(Path(__file__).with_name("journal.py"))
SIMULATORS = 3
KINDS = [
    (what, whom) for what in ("kill", "freeze", "partition") for whom in ("simulator", "simulator", "learner")
]
BEYOND_KEEPALIVE = 12


class FaultyCluster:
    def __init__(self, shell, seed, delay, inference="simulator", algo="a2c"):
        self._inference, self._algo, self._killed_at = inference, algo, []
        self._shell, self._seed, self._delay, self._random = shell, seed, delay, random.Random(seed)
        self._address = free_address()
        self._admin = Admin(self._address)
        self._relays = [Relay(self._address) for _ in range(SIMULATORS)]
        self._learner = self._start_learner()
        self._simulators = [self._start_simulator(relay) for relay in self._relays]

    def run(self, faults, long_share, target=475):
        """Inject every kind of fault in shuffled rounds, train to the target, and return the books."""
        kinds = Counter()
        try:
            deck = (kind for _ in itertools.count() for kind in self._random.sample(KINDS, len(KINDS)))
            for what, whom in itertools.islice(deck, faults):
                self._until_trained_on()
                long = self._random.random() < long_share
                getattr(self, f"_{what}")(whom, BEYOND_KEEPALIVE if long else self._random.uniform(0.05, 0.6))
                kinds[f"{what} {whom}"] += 1
            solved = self._until(lambda status: (status["mean_return"] or 0) >= target, 600)
            self._until(lambda status: len(status["simulators"]) == SIMULATORS)
            # Paused, simulators use up their credit and fall silent, so that nothing is on its way.
            self._admin.pause()
            self._until(all_fall_silent())
            survivors = {row["id"] for row in self._admin.status()["simulators"]}
            self._admin.shutdown()
            result = self._learner.json()
            for simulator in self._simulators:
                assert "rebuilding" not in simulator.wait().stderr
        finally:
            for relay in self._relays:
                relay.close()
        events = [json.loads(line) for line in (self._shell.cwd / "journal").read_text().splitlines()]
        check_versions(events)
        audit = audit_requests if self._inference == "learner" else audit_deliveries
        if self._algo == "dqn":
            books = audit_replay(events, self._killed_at, result["env_steps"])
        else:
            books = audit(events, survivors, result["env_steps"])
        return books | {"faults": dict(kinds), "return": solved["mean_return"]}

    def _kill(self, whom, seconds):
        if whom == "learner":
            self._killed_at.append(time.monotonic())
            self._learner.kill()
            self._learner = self._start_learner()
        else:
            index = self._random.randrange(SIMULATORS)
            self._simulators[index].kill()
            self._simulators[index] = self._start_simulator(self._relays[index])

    def _freeze(self, whom, seconds):
        victim = self._learner if whom == "learner" else self._random.choice(self._simulators)
        victim.signal_all(signal.SIGSTOP)
        time.sleep(seconds)
        victim.signal_all(signal.SIGCONT)

    def _partition(self, whom, seconds):
        relays = self._relays if whom == "learner" else [self._random.choice(self._relays)]
        directions = self._random.choice([("up", "down"), ("down",), ("up",)])  # "down" alone loses acks
        reset = self._random.random() < 0.7
        for relay in relays:
            relay.block(*directions)
        time.sleep(seconds)
        for relay in relays:
            relay.heal(reset)

    def _start_learner(self):
        settings = ("--set", "checkpoint.interval=1s", "--seed", self._seed, "--run-dir", "run", "--json")
        if self._algo == "dqn":  # whose steps must last without the help of frequent checkpoints
            settings = ("--algo", "dqn", "--set", "evaluation.episodes=0", *settings[2:])
        command = ("learner", "--listen", self._address, "--inference", self._inference)
        return self._shell(*command, *settings, program=[JOURNAL])

    def _start_simulator(self, relay):
        env = ("--env", f"{JOURNAL}:cartpole", "--env-arg", f"delay={self._delay}", "--envs", 4)
        return self._shell("simulator", "--learner", relay.address, *env)

    def _until(self, condition, seconds=120):
        def check():
            assert self._learner.process.poll() is None, self._learner.stderr
            with suppress(ThrustError):
                status = self._admin.status()
                return condition(status) and status

        return until(check, "the cluster to recover", seconds, pause=0.05)

    def _until_trained_on(self):
        start = self._until(lambda status: status["simulators"])["updates"]
        self._until(lambda status: status["updates"] > start)


def select(events, kind):
    return [event for event in events if event["event"] == kind]


def check_versions(events):
    """No version goes down, for a simulator or for the run, and none names two sets of weights."""
    digests, last, highest = {}, defaultdict(int), -1
    for event in events:
        if event["event"] == "generation":
            assert event["version"] > highest
        elif event["event"] == "snapshot":
            assert event["version"] >= last[event["sender"]]
            assert digests.setdefault(event["version"], event["digest"]) == event["digest"]
            last[event["sender"]] = event["version"]
            highest = max(highest, event["version"])


def audit_deliveries(events, survivors, final_steps):
    """Check that each step sent has one fate, and that the run's own count agrees. Return the totals."""
    sent = {key_of(event): event["steps"] for event in select(events, "sent")}
    accepted, seen = {}, set()
    for event in select(events, "accepted"):
        assert key_of(event) not in accepted, "a delivery was accepted twice"
        accepted[key_of(event)] = event["steps"]
        for copy, episode, first, length in event["segments"]:
            steps = {(event["sender"], copy, episode, step) for step in range(first, first + length)}
            assert not steps & seen, "a step was accepted twice"
            seen |= steps
    # A delivery whose ack died with its learner is sent to the next, which refuses it. Its first fate counts.
    refusals = {key_of(event): event["steps"] for event in select(events, "refused")}
    refused = {key: steps for key, steps in refusals.items() if key not in accepted}
    assert (accepted | refused).items() <= sent.items()
    lost = {key: steps for key, steps in sent.items() if key not in accepted and key not in refused}
    return balance(events, survivors, sum(sent.values()), final_steps, sum(refused.values()), lost)


def audit_requests(events, survivors, final_steps):
    """Do the same where the learner acts, and so puts the steps together itself."""
    asked = {key_of(event): event["states"] for event in select(events, "asked")}
    accepted = Counter(state for event in select(events, "accepted") for state in event["states"])
    assert max(accepted.values()) == 1, "a step was accepted twice"
    assert accepted.keys() <= set().union(*asked.values()), "a step was accepted that nobody took"
    takings = [(*key_of(event), event["generation"]) for event in select(events, "taken")]
    assert len(takings) == len(set(takings)), "a learner took a request twice"

    # A request whose answer died with its learner is sent to the next. Its first fate counts.
    generation_of, refused = {}, {}
    for event in events:
        if event["event"] == "taken":
            is_first = key_of(event) not in generation_of
            generation_of.setdefault(key_of(event), event["generation"])
        elif event["event"] == "refused" and is_first:
            refused[key_of(event)] = event["steps"]
            assert event["steps"] == len(asked[key_of(event)])

    # A learner that is killed has recorded some steps that it has not yet passed on.
    unqueued, last_generation, with_gaps = 0, select(events, "generation")[-1]["number"], set()
    for key, generation in generation_of.items():
        missing = sum(state not in accepted for state in asked[key]) - refused.get(key, 0)
        if missing:
            assert generation != last_generation, "a living learner lost steps"
            with_gaps.add((key[0], generation))
        elif asked[key] and key not in refused:
            assert (key[0], generation) not in with_gaps, "steps were passed over"
        unqueued += missing
    lost = {key: len(states) for key, states in asked.items() if key not in generation_of}
    sent = sum(map(len, asked.values()))
    return balance(events, survivors, sent, final_steps, sum(refused.values()), lost, unqueued)


def audit_replay(events, killed_at, final_steps):
    """Check that each kill has lost only the latest steps, and return for how long those had come."""
    starts, kept, seconds, lost = select(events, "generation"), {}, [], 0
    counts = [start["env_steps"] for start in starts[1:]] + [final_steps]
    for start, count, end in zip(starts, counts, [*killed_at, None], strict=True):
        accepted = [each for each in select(events, "accepted") if each["generation"] == start["number"]]
        new = [each for each in accepted if key_of(each) not in kept]
        while new and sum(kept.values()) + new[0]["steps"] <= count:
            event = new.pop(0)
            kept[key_of(event)] = event["steps"]
        assert sum(kept.values()) == count, "a step was counted twice, or an early one was lost"
        assert end or not new, "a living learner lost steps"
        seconds.append(end - new[0]["time"] if new else 0)
        lost += sum(each["steps"] for each in new)
    refused = sum(each["steps"] for each in select(events, "refused"))
    return {
        "kept": final_steps,
        "lost": lost,
        "refused": refused,
        "kills": len(killed_at),
        "most seconds lost": max(seconds),
    }


def key_of(event):
    return event["sender"], event["sequence"]


def balance(events, survivors, sent, kept, refused, lost, rolled_back=0):
    """Check what was lost and what checkpoints rolled back, and that the totals add up."""
    assert not any(event["error"] for event in select(events, "refused")), "a simulator was blamed"
    acked = defaultdict(int)
    for event in select(events, "ack"):
        acked[event["sender"]] = max(acked[event["sender"]], event["sequence"])
    for sender, sequence in lost:
        assert sender not in survivors, "a living simulator's steps vanished"
        assert sequence > acked[sender], "steps were acknowledged, but neither accepted nor refused"

    starts, by_generation = select(events, "generation"), defaultdict(list)
    for event in select(events, "accepted"):
        by_generation[event["generation"]].append(event["steps"])
    for start, following in itertools.pairwise(starts):
        points = list(itertools.accumulate(by_generation[start["number"]], initial=start["env_steps"]))
        assert following["env_steps"] in points, "a checkpoint's count is none that the run ever had"
        rolled_back += points[-1] - following["env_steps"]

    books = {"kept": kept, "refused": refused, "rolled back": rolled_back, "lost": sum(lost.values())}
    assert sent == sum(books.values()), books
    return {"sent": sent, **books, "generations": len(starts)}
