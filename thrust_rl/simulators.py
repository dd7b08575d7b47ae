"""Running simulators from a config."""

import dataclasses
import logging
import time

from thrust_rl_core.channels import split_address
from thrust_rl_core.config import Config
from thrust_rl_simulator.processes import SimulatorProcesses
from thrust_rl_simulator.settings import Settings

POLL_SECONDS = 0.1


def run_simulators(config: Config) -> None:
    """Step until the run is finished: here if there is one process, else in children."""
    split_address(config.learner)
    settings = Settings(**{field.name: getattr(config, field.name) for field in dataclasses.fields(Settings)})
    if config.processes == 1:
        from thrust_rl_simulator.simulator import simulate

        simulate(settings)
        return
    processes = SimulatorProcesses(
        settings, config.processes, logging.getLogger(__name__).getEffectiveLevel()
    )
    try:
        while processes.running():
            time.sleep(POLL_SECONDS)
    finally:
        processes.close()
