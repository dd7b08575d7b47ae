"""The way of simulators' steps to the training thread, on which each is accepted or refused once."""

from dataclasses import replace

from thrust_rl_core.errors import FormatError
from thrust_rl_core.v1 import learner_pb2 as pb
from thrust_rl_learner.admission.validation import check_fragment, declared_steps
from thrust_rl_learner.messages.inbox import Arrival, Inbox
from thrust_rl_learner.messages.view import View
from thrust_rl_learner.server.fleet.session import SimulatorSession


class Intake:
    """Checks steps, queues the sound ones for training, and counts both kinds."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self.accepted_steps = 0  # in this generation
        self.refused_steps = 0
        self.packed_bytes = self.unpacked_bytes = 0  # of the steps that were accepted
        self.is_closed = False  # whether the training thread has stopped taking steps

    def take_delivery(self, session: SimulatorSession, delivery: pb.Delivery, view: View) -> None:
        """Accept or refuse a delivery that has not been seen before."""
        assert view.generation
        is_earlier = view.generation.takes_earlier_steps and delivery.generation < view.generation.number
        if not (delivery.generation == view.generation.number or is_earlier):
            self._refuse(session, delivery, pb.REFUSAL_REASON_OLD_GENERATION, "it is of another generation")
        elif delivery.WhichOneof("steps"):
            self._accept(session, delivery, view)

    def take_recorded(self, session: SimulatorSession, view: View, release: bool) -> None:
        """Take the steps that the learner has recorded while it acted for a simulator."""
        assert view.generation and session.acting
        for arrival in session.acting.cut(release):
            try:
                check_fragment(arrival.fragment, view.generation.policy_specs, view.versions)
            except FormatError as error:
                session.note_error(f"its steps were refused: {error}")
            else:
                if self._queue(session, arrival):
                    continue
            self.count_refused(session, arrival.fragment.new_steps)

    def count_refused(self, session: SimulatorSession, steps: int) -> None:
        session.refused_steps += steps
        self.refused_steps += steps

    def _accept(self, session: SimulatorSession, delivery: pb.Delivery, view: View) -> None:
        assert view.generation
        number, versions = view.generation.number, view.versions
        if is_late := delivery.generation < number:
            versions = {name: range(each.start) for name, each in versions.items()}
        try:
            chunk = session.validator.read(delivery, versions)
        except FormatError as error:
            self._refuse(session, delivery, pb.REFUSAL_REASON_INVALID, str(error))
            session.note_error(f"its steps were refused: {error}")
            return
        info = session.validator.read_info(delivery)
        arrival = Arrival(
            session.id,
            number,
            *chunk,
            info,
            cut_short=delivery.cut_short,
            sequence=delivery.sequence,
            is_late=is_late,
        )
        if delivery.HasField("evaluation"):  # which counts its steps itself
            self._inbox.put(replace(arrival, episodes=(), is_greedy=True))
        elif self._queue(session, arrival):
            self.packed_bytes += delivery.ByteSize()
        else:
            self._refuse(session, delivery, pb.REFUSAL_REASON_STOPPING, "the learner is stopping")

    def _queue(self, session: SimulatorSession, arrival: Arrival) -> bool:
        """Pass steps to the training thread. Return False if that has stopped."""
        if not self._inbox.put(arrival):
            self.is_closed = True
            return False
        fragment = arrival.fragment
        self.accepted_steps += fragment.new_steps
        self.unpacked_bytes += fragment.byte_size
        session.env_steps += fragment.new_steps
        session.version = int(fragment.columns["policy_version"].max())
        return True

    def _refuse(
        self, session: SimulatorSession, delivery: pb.Delivery, reason: pb.RefusalReason, detail: str
    ) -> None:
        self.count_refused(session, min(declared_steps(delivery), 1 << 32))
        session.outbox.refuse(pb.Refusal(sequence=delivery.sequence, reason=reason, detail=detail))
