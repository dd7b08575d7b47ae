"""Running simulators from a config."""

import logging
import time
from contextlib import closing

from thrust_rl_core.config import Config
from thrust_rl_simulator.settings import Settings
from thrust_rl_simulator.supervisor import Supervisor

POLL_SECONDS = 0.1


def run_simulators(config: Config) -> None:
    """Keep simulator processes stepping until the run is finished."""
    level = logging.getLogger(__name__).getEffectiveLevel()
    with closing(Supervisor(Settings.of(config), config.processes, level)) as supervisor:
        while supervisor.running():
            time.sleep(POLL_SECONDS)
