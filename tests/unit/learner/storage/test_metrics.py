import json
import tracemalloc
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from thrust_rl_core import run_files
from thrust_rl_core.run_files import read_metrics
from thrust_rl_learner.messages.view import Totals, View
from thrust_rl_learner.storage.metrics import MetricsLog
from thrust_rl_learner.storage.metrics_file import sample_rows


def log_in(directory):
    return MetricsLog(SimpleNamespace(path=directory, clock=lambda: 0.0))


def test_going_back_undoes_later_updates_even_at_the_same_step(tmp_path):
    log = log_in(tmp_path)
    for number, first, places in [(1, (0, 0), [(5, 1), (9, 2), (9, 3), (12, 4)]), (2, (9, 2), [(10, 2)])]:
        generation = SimpleNamespace(number=number, first_totals=Totals(first[0], updates=first[1]))
        for steps, updates in places:
            log.write(View(Totals(steps, updates=updates), generation=generation))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("run/updates")
    rows = [(row["env_steps"], row["updates"]) for row in read_metrics(tmp_path)]
    assert rows == [(each.step, each.value) for each in events] == [(5, 1), (9, 2), (10, 2)]


def write_history(directory, rows, damaged=()):
    lines = [json.dumps({"env_steps": 10 * index, "updates": index, "time": 0.0}) for index in range(rows)]
    for index in damaged:
        lines[index] = lines[index][:9]
    (directory / "metrics.jsonl").write_text("\n".join(lines))


def resume(directory, steps):
    generation = SimpleNamespace(number=2, first_totals=Totals(steps, updates=steps // 10))
    view = View(Totals(steps + 5, updates=steps // 10), generation=generation)
    log_in(directory).write(view)


@pytest.mark.parametrize("steps", [0, 10, 45, 50, 80, 90, 500])
@pytest.mark.parametrize("damaged", [(), (0,), (4, 5), (9,)])
def test_a_resume_moves_exactly_the_later_rows_whatever_is_damaged(tmp_path, steps, damaged):
    write_history(tmp_path, 10, damaged)
    sound = [10 * index for index in range(10) if index not in damaged]
    resume(tmp_path, steps)
    kept = [row["env_steps"] for row in read_metrics(tmp_path)]
    assert kept == [each for each in sound if each <= steps] + [steps + 5]
    undone = tmp_path / "rolled-back.jsonl"
    rows = map(run_files.parse_metrics_row, undone.read_bytes().splitlines() if undone.exists() else [])
    assert [row["env_steps"] for row in rows if row] == [each for each in sound if each > steps]


def test_a_long_history_is_neither_parsed_nor_held_whole(tmp_path, monkeypatch):
    write_history(tmp_path, 100_000)
    parsed, parse = [], run_files.parse_metrics_row
    monkeypatch.setattr(run_files, "parse_metrics_row", lambda line: parsed.append(None) or parse(line))
    tracemalloc.start()
    try:
        curve = [row["env_steps"] for row in sample_rows(tmp_path, 400)]
        resume(tmp_path, 400_000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (len(curve), curve[0], curve[-1] > 990_000, sorted(curve)) == (400, 0, True, curve)
    assert len(parsed) < 500
    assert peak < (tmp_path / "rolled-back.jsonl").stat().st_size / 4
