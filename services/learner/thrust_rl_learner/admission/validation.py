"""The checks that a simulator's steps must pass before they are trained on."""

import math
from collections.abc import Collection, Mapping

from thrust_rl_core.arrays import FLOAT32_MAX
from thrust_rl_core.errors import FormatError, printable
from thrust_rl_core.fragment import Chunk, Episode, Fragment, InfoSums, check_steps
from thrust_rl_core.limits import MAX_COPIES
from thrust_rl_core.rollout.episode_notes import EpisodeNotes
from thrust_rl_core.transport.codec import decode_episode, decode_fragment
from thrust_rl_core.transport.rows import from_rows
from thrust_rl_core.v1.learner_pb2 import Delivery
from thrust_rl_learner.admission.policy_specs import PolicySpecs


def declared_steps(delivery: Delivery) -> int:
    """Count a delivery's new steps without unpacking it."""
    in_segments = sum(max(0, segment.length - segment.overlap) for segment in delivery.fragment.segments)
    return in_segments + sum(not row.overlap for row in delivery.rows.rows)


class DeliveryValidator:
    """Unpacks and checks one simulator's deliveries."""

    def __init__(self, policy_specs: PolicySpecs, info_keys: Collection[str] = ()) -> None:
        self._policy_specs, self._info_keys = policy_specs, info_keys
        self._unfinished = EpisodeNotes[Episode](MAX_COPIES)

    def read(self, delivery: Delivery, versions: Mapping[str, range]) -> Chunk:
        """Return the steps and the episodes that end in them. `versions` are this generation's, by policy."""
        has_rows = delivery.HasField("rows")
        fragment = from_rows(delivery.rows) if has_rows else decode_fragment(delivery.fragment)
        check_fragment(fragment, self._policy_specs, versions)
        if has_rows:
            return Chunk(fragment, self._add_up(fragment))
        episodes = [decode_episode(result) for result in delivery.episodes]
        if not all(abs(episode.total_reward) <= FLOAT32_MAX for episode in episodes):
            raise FormatError("an episode's return is not finite")
        if len(episodes) > len(fragment.segments):
            raise FormatError("it reports more episodes than it has segments")
        return Chunk(fragment, [self._with_known_info(each) if each.info else each for each in episodes])

    def read_info(self, delivery: Delivery) -> InfoSums:
        """Return the sums that were asked for. One that is implausible is left out, and costs no steps."""
        sums = {key: (each.total, each.count) for key, each in delivery.info.items()}
        return {
            key: each for key, each in sums.items() if self._is_metric(key, each[0]) and 0 < each[1] < 1 << 32
        }

    def _with_known_info(self, episode: Episode) -> Episode:
        info = {key: each for key, each in episode.info.items() if self._is_metric(key, each)}
        return episode._replace(info=info)

    def _is_metric(self, key: str, value: float) -> bool:
        return key in self._info_keys and abs(value) <= FLOAT32_MAX

    def _add_up(self, fragment: Fragment) -> list[Episode]:
        episodes = []
        for piece in fragment.split():
            segment, columns = piece.segments[0], piece.columns
            so_far = self._unfinished.take("", segment, Episode(0.0, 0))
            total = so_far.total_reward + math.fsum(columns["reward"].tolist())
            episode = Episode(total, so_far.length + len(piece), segment.copy, segment.agent_id)
            if piece.ends_episode:
                episodes.append(episode)
            else:
                self._unfinished.put("", segment, episode)
        return episodes


def check_fragment(fragment: Fragment, policy_specs: PolicySpecs, versions: Mapping[str, range]) -> None:
    """Refuse anything that should not reach a model."""
    if (spaces := policy_specs.spaces.get(fragment.policy_id)) is None:
        raise FormatError(f"there is no policy {printable(fragment.policy_id, 64)}")
    check_steps(fragment, spaces, policy_specs.memory.column_width(spaces.action.width))
    acted = fragment.columns["policy_version"]
    for version in (int(acted.min()), int(acted.max())):
        if version not in versions[fragment.policy_id]:
            raise FormatError(f"policy version {version} is not one of this generation's")
