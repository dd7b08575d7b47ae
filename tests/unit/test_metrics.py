from types import SimpleNamespace

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from thrust_rl_core.run_files import read_metrics
from thrust_rl_learner.metrics import MetricsLog
from thrust_rl_learner.tally import Totals
from thrust_rl_learner.view import View


def test_going_back_undoes_later_updates_even_at_the_same_step(tmp_path):
    log = MetricsLog(tmp_path)
    for number, first, places in [(1, (0, 0), [(5, 1), (9, 2), (9, 3), (12, 4)]), (2, (9, 2), [(10, 2)])]:
        generation = SimpleNamespace(number=number, first_totals=Totals(first[0], updates=first[1]))
        for steps, updates in places:
            log.write(View(Totals(steps, updates=updates), generation=generation))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("run/updates")
    rows = [(row["env_steps"], row["updates"]) for row in read_metrics(tmp_path)]
    assert rows == [(each.step, each.value) for each in events] == [(5, 1), (9, 2), (10, 2)]
