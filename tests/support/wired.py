"""A learner's training side and its fleet, wired together without threads, sockets or a real clock."""

import asyncio
from collections import Counter

from support.data import make_fragment, make_spaces
from thrust_rl_core.config import load_config
from thrust_rl_core.run_files import RunRecord
from thrust_rl_core.v1 import admin_pb2
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_learner.algorithms.registry import AlgorithmFactory
from thrust_rl_learner.messages.inbox import Arrival, Inbox
from thrust_rl_learner.messages.view import Totals, View
from thrust_rl_learner.runtime.group import Group
from thrust_rl_learner.server.fleet.fleet import Fleet
from thrust_rl_learner.storage.run import Run
from thrust_rl_learner.storage.run_writer import RunWriter
from thrust_rl_learner.training.run_control import RunControl

SPACES = make_spaces()


class Wired:
    def __init__(self, folder, **settings):
        self.now = 1000.0
        config = load_config({"a2c.batch_size": 16, "a2c.trace_length": 1} | settings, environ={})
        self.run = Run(folder, config, RunRecord("run", 0, generation=1), clock=lambda: self.now)
        self.inbox, self.writer, view = Inbox(), RunWriter(self.run, Group()), View(Totals(), 0)
        self.control = RunControl(self.run, self.writer, AlgorithmFactory(config, 0), self.inbox, view)
        self.fleet = Fleet(self.run, self.inbox, view, None)

    @property
    def view(self):
        return self.control.view()

    def turn(self):
        """Do what one pass of the training loop and one tick of the network thread do."""
        arrivals, orders = self.inbox.take(0)
        self.control.receive(arrivals)
        for order, future in orders:
            future.set_result(self.control.apply(order, 0))
        self.control.advance()
        if self.control.steps_wanted() == 0:
            self.control.state.update()
        self.control.check_timers({})
        self.fleet.advance(self.view, Counter())
        self.fleet.tick()

    def wait(self, seconds=0.0):
        """Let time pass at once, and then let everything settle."""
        self.now += seconds
        for _ in range(6):
            self.turn()
        return self

    def join(self, name="one", **fields):
        async def joined():
            spaces = {"default": SPACES.message}
            join = pb.Join(protocol_version=1, simulator_id=name, spaces=spaces, copies=1, **fields)
            session = asyncio.create_task(self.fleet.join(join))
            await asyncio.sleep(0)
            self.turn()
            return await session

        return asyncio.run(joined())

    def step(self, count=16):
        view = self.view
        fragment = make_fragment(SPACES, [1] * count, version=view.version)
        self.inbox.put(Arrival("one", view.generation.number, fragment, ()))
        return self.wait()

    def order(self, **control):
        future = self.inbox.control(admin_pb2.ControlMessage(**control))
        self.wait()
        return future.result(0)

    def say(self, session, **message):
        self.fleet.handle(session, pb.SimulatorMessage(**message))
        return self.wait()
