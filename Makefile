# Every target sets itself up. It uses the active virtual or conda environment, or else makes .venv.
PYTHON ?= python3
ACTIVE := $(or $(VIRTUAL_ENV),$(if $(filter-out base,$(CONDA_DEFAULT_ENV)),$(CONDA_PREFIX)))
ENV_DIR := $(or $(ACTIVE),.venv)
PY := "$(ENV_DIR)/bin/python"
SET_UP := PYTHON="$(PYTHON)" scripts/set_up.sh "$(ENV_DIR)"

.PHONY: run test test-containers test-ecosystem test-gpu test-languages test-wheel test-release lint stubs docs bench scores

run:
	@$(SET_UP)
	$(PY) -m thrust_rl train CartPole-v1 --target-return 475

test:
	@$(SET_UP) test
	$(PY) -m pytest --numprocesses 4 --dist worksteal

# Needs a Docker Engine, Compose and kubectl: see docs/development.md.
test-containers:
	@$(SET_UP) test,containers
	$(PY) -m pytest tests/containers --timeout 2400

# Trains other people's environments, which it installs.
test-ecosystem:
	@$(SET_UP) ecosystem
	$(PY) -m pytest tests/ecosystem --timeout 900

# Checks every algorithm on an NVIDIA GPU against the CPU, and times it beside Stable-Baselines3.
test-gpu:
	@$(SET_UP) gpu
	$(PY) -m thrust_rl doctor --device cuda
	$(PY) -m pytest -m gpu
	$(PY) benchmarks/speed.py gpu

# Needs cargo, grpcurl, and the packages that examples/cpp_client/Makefile names.
test-languages:
	@$(SET_UP) test
	$(PY) -m pytest tests/languages --timeout 1200

# Needs the package index. It tests the last commit.
test-wheel:
	@$(SET_UP) test
	$(PY) -m pytest tests/release --timeout 1800 -k 'the_wheel_is_whole or the_simulators_install'

# Also needs what test-languages does, and port 50051 free.
test-release:
	@$(SET_UP) test
	$(PY) -m pytest tests/release --timeout 1800

lint:
	@$(SET_UP) lint
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	"$(ENV_DIR)/bin/lint-imports"
	PYTHON=$(PY) scripts/stubs.sh --check

stubs:
	PYTHON="$(PYTHON)" scripts/stubs.sh

docs:
	@$(SET_UP)
	$(PY) scripts/config_reference.py

bench:
	@$(SET_UP) bench
	$(PY) benchmarks/speed.py
	$(PY) benchmarks/capacity.py
	$(PY) benchmarks/fleets.py

scores:
	@$(SET_UP) ecosystem
	$(PY) benchmarks/few_steps.py
	$(PY) benchmarks/real_simulators.py
	$(PY) benchmarks/prior_data.py
	$(PY) benchmarks/scores.py
