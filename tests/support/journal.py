"""Makes the real learner and simulators write down each step's fate, at the moment when it is decided.

Run as a script, this is `thrust-rl` with the learner's journal. Named as the environment
`journal.py:cartpole`, it adds the simulator's. A line is one write, so a kill loses none.
"""

import hashlib
import json
import os
import time

import gymnasium as gym

_FILE = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(event, **facts):
    os.write(_FILE, json.dumps({"event": event, "time": time.monotonic(), **facts}).encode() + b"\n")


def wrap(owner, name):
    def decorate(wrapper):
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments: wrapper(original, *arguments))

    return decorate


def state_id(observation):
    """Name a step by the state that it began in. No two of CartPole's are the same."""
    return bytes(observation).hex()


def watch_learner():
    from thrust_rl_learner.messages.inbox import Inbox
    from thrust_rl_learner.server.fleet.fleet import Fleet

    current = {}

    @wrap(Fleet, "_deliver")
    def deliver(original, fleet, session, delivery):
        current.update(sender=session.id, sequence=delivery.sequence)
        before = fleet.intake.refused_steps
        original(fleet, session, delivery)
        if fleet.intake.refused_steps != before:
            note("refused", **current, steps=fleet.intake.refused_steps - before, error=session.last_error)

    @wrap(Fleet, "_take_request")
    def take_request(original, fleet, session, request):
        if request.sequence > session.acting.sequence:
            note(
                "taken", sender=session.id, sequence=request.sequence, generation=fleet.view.generation.number
            )
        before = fleet.intake.refused_steps
        original(fleet, session, request)
        if steps := fleet.intake.refused_steps - before:
            note(
                "refused", sender=session.id, sequence=request.sequence, steps=steps, error=session.last_error
            )

    @wrap(Inbox, "put")
    def put(original, inbox, arrival):
        if accepted := original(inbox, arrival):
            segments = [segment[:4] for segment in arrival.fragment.segments]
            note(
                "accepted",
                **current,
                steps=len(arrival.fragment),
                generation=arrival.generation,
                segments=segments,
                states=list(map(state_id, arrival.fragment.observations[0][arrival.fragment.rows])),
            )
        return accepted

    @wrap(Fleet, "advance")
    def advance(original, fleet, view, dropped):
        if view.generation is not fleet.view.generation:
            note(
                "generation",
                number=view.generation.number,
                env_steps=view.totals.env_steps,
                version=view.version,
            )
        original(fleet, view, dropped)


def cartpole(delay):
    from thrust_rl_simulator.client.actions import ActionStream
    from thrust_rl_simulator.client.stream import LearnerStream

    latest = {}  # the state of each copy

    @wrap(ActionStream, "ask")
    def ask(original, stream, steps, busy_seconds):
        states = []
        for step in steps:
            states += [] if step.first else [latest[step.copy]]
            latest[step.copy] = state_id(step.observation.leaves[0].data)
        note("asked", sender=stream._join.simulator_id, sequence=stream._asked + 1, states=states)
        original(stream, steps, busy_seconds)

    @wrap(ActionStream, "_on_actions")
    def on_actions(original, stream, reply):
        note("ack", sender=stream._join.simulator_id, sequence=reply.sequence)
        original(stream, reply)

    @wrap(LearnerStream, "send")
    def send(original, stream, pending):
        if pending.fragment:
            note(
                "sent",
                sender=stream._join.simulator_id,
                sequence=stream._sequence + 1,
                steps=len(pending.fragment),
            )
        original(stream, pending)

    @wrap(LearnerStream, "_on_reply")
    def on_reply(original, stream, reply):
        sender = stream._join.simulator_id
        for piece in reply.snapshots:
            note(
                "snapshot", sender=sender, version=piece.version, digest=hashlib.sha1(piece.data).hexdigest()
            )
        note("ack", sender=sender, sequence=reply.ack)
        original(stream, reply)

    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: time.sleep(delay) or reward)


if __name__ == "__main__":
    from thrust_rl.cli import main

    watch_learner()
    main()
