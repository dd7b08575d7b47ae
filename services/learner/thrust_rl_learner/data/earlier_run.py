"""The steps of an earlier run: those that it kept, or else those in its last checkpoint's replay."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from thrust_rl_core import archive, run_files
from thrust_rl_core.environment import EnvironmentSpec
from thrust_rl_core.errors import FormatError, UsageError
from thrust_rl_core.fragment import Fragment
from thrust_rl_core.limits import FULL_FRAGMENT_BYTES
from thrust_rl_core.spaces.specs import Spaces
from thrust_rl_core.transport.codec import decode_fragment
from thrust_rl_core.v1.experience_pb2 import STEP_USE_REPLAY, KeptSteps
from thrust_rl_learner.buffers.episodes import EpisodeJoiner
from thrust_rl_learner.buffers.step_store import StepStore
from thrust_rl_learner.data.dataset import Dataset
from thrust_rl_learner.storage.checkpoints import Checkpoint
from thrust_rl_learner.storage.steps.kept_steps import read_records, step_files


def open_run(name: str, directory: Path, policy: str | None) -> Dataset:
    """Open the steps of this policy, or of the run's only one. Without a name, any policy will do."""
    run_files.read_record(directory)  # which refuses a newer format
    if policies := sorted({file.parent.name for file in step_files(directory)}):
        dataset = _kept_steps(name, step_files(directory, _choose(policies, policy)))
    else:
        dataset = _replay(name, run_files.file_of(directory), policy)
    environment = EnvironmentSpec.from_settings(run_files.read_json(directory / run_files.CONFIG))
    return replace(dataset, environment=environment, is_demonstration=False)


def _choose(policies: list[str], policy: str | None) -> str:
    if policy in policies:
        return policy
    if policy and len(policies) > 1:
        raise FormatError(f"it has no steps of the policy {policy}, but of {', '.join(policies)}")
    return policies[0]


def _records(files: list[Path]) -> Iterator[tuple[Path, KeptSteps]]:
    """Yield the records, without a replay that was copied there after its steps had been kept."""
    has_steps = False
    for file in files:
        for record in read_records(file):
            if not (has_steps and record.use == STEP_USE_REPLAY):
                has_steps |= record.HasField("fragment") and record.use != STEP_USE_REPLAY
                yield file, record


def _kept_steps(name: str, files: list[Path]) -> Dataset:
    steps, spaces = 0, None
    for _, record in _records(files):
        steps += sum(segment.length for segment in record.fragment.segments)
        spaces = spaces or Spaces(record.spaces)
    return Dataset(name, steps, partial(_kept_episodes, files), spaces)


def _kept_episodes(files: list[Path], spaces: Spaces) -> Iterator[Fragment]:
    joiner = EpisodeJoiner()
    for file, record in _records(files):
        if not record.HasField("spaces"):
            try:
                fragment = decode_fragment(record.fragment)
            except FormatError as error:
                raise FormatError(f"{file} is damaged: {error}") from error
            yield from (episode for _, episode in joiner.add(fragment, record.sender))
        elif difference := Spaces(record.spaces).difference(spaces):
            raise FormatError(difference)
    yield from (episode for _, episode in joiner.flush())


def _replay(name: str, checkpoint: Path, policy: str | None) -> Dataset:
    snapshots = run_files.read_snapshots(checkpoint)
    policy = _choose(sorted(snapshots), policy)
    _, rewards = archive.peek(checkpoint, f"{policy}/replay/reward")
    if not (steps := len(rewards.get(f"{policy}/replay/reward", ()))):
        raise UsageError("it kept no steps, and has no replay", "Train with --keep-steps to keep them.")
    read = partial(_replay_episodes, checkpoint, policy, steps)
    return Dataset(name, steps, read, Spaces.from_json(snapshots[policy].spaces))


def _replay_episodes(checkpoint: Path, policy: str, steps: int, spaces: Spaces) -> Iterator[Fragment]:
    store = StepStore(spaces, steps, share_frames=True)
    with archive.malformed_as_error():
        store.load(
            archive.under_prefix("replay/", Checkpoint.read(checkpoint).policies[policy].state.tensors)
        )
    for fragment in store.trajectories(max(1, FULL_FRAGMENT_BYTES // spaces.observation.byte_size)):
        yield from fragment.split()
