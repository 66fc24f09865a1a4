PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
TOX := .venv-tox/bin/tox
APT_INSTALL := [ "$$(id -u)" = 0 ] && apt-get update -qq \
	&& DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends > /dev/null

.PHONY: setup check test baselines nightly bench browser chromium renderer

setup: $(READY)

$(READY): pyproject.toml constraints/pinned.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("rlparity needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade 'pip<26.3'  # later ones reject garage's metadata
	$(BIN)/python -m pip install --quiet --constraint constraints/pinned.txt --editable '.[tensorflow,torch,garage,sb3,jax,dask,dev]'
	$(BIN)/python -m pip install --quiet --no-deps garage==2021.3.0
	touch $@

check: $(READY) renderer
	$(BIN)/pytest -m crossframework suites --rlparity-scripts=torch,keras,jax --verbose --capture=no $(ARGS)

test: $(READY) browser renderer
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m compileall -q src  # many workers start, also where Python may keep no bytecode
	$(BIN)/pytest tests -m 'not nightly' --numprocesses=2 --dist=loadgroup $(ARGS)

# The tests open the HTML report in Chromium: the system's, or else Playwright's own.
browser: $(READY) chromium
	@command -v chromium > /dev/null || $(BIN)/playwright install chromium

chromium:
	@command -v chromium > /dev/null || { $(APT_INSTALL) chromium; } || echo "no system Chromium installed"

# The env rung renders without a screen. Where this cannot be installed, the suites skip that test.
renderer:
	@ldconfig -p 2> /dev/null | grep -q libOSMesa || { $(APT_INSTALL) libosmesa6; } || echo "no OSMesa installed"

bench: $(READY)
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/check_time.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/noise.py
	$(BIN)/python benchmarks/detection.py
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/diff_faults.py
	$(BIN)/python benchmarks/diff_seeds.py
	$(BIN)/python benchmarks/diff_origins.py
	$(BIN)/python benchmarks/inspect_seeds.py
	$(BIN)/python benchmarks/inspect_speed.py --rounds 3
	$(BIN)/python benchmarks/script_speed.py

# With nothing in ARGS but --dir and --accept-worse, this records every baseline. Otherwise ARGS say which.
FLAGS = $(subst --dir ,--dir=,$(strip $(ARGS)))
FOLDER = $(or $(patsubst --dir=%,%,$(filter --dir=%,$(FLAGS))),baselines)
RECORD = $(BIN)/rlparity baselines $(ARGS)
GARAGE = --config fixtures/configs/garage-nightly.toml --only curves
baselines: $(READY)
	$(RECORD)
ifeq ($(filter-out --dir=% --accept-worse,$(FLAGS)),)
	$(RECORD) --config ppo-cartpole
	$(RECORD) --only env --config ppo-reach
	$(RECORD) --only env --config fixtures/configs/point-maze.toml
	[ -e $(FOLDER)/accepted-differences.json ] || cp baselines/accepted-differences.json $(FOLDER)
	$(RECORD) garage-torch $(GARAGE)
	$(RECORD) garage-tf $(GARAGE) --margin 0.5  # a fifth of its seeds never learn
	$(RECORD) $(foreach framework,torch keras jax,"$(BIN)/python fixtures/scripts/her_$(framework).py --seed {seed}")
endif

nightly: $(TOX) chromium renderer
	$(TOX) $(ARGS)

# Each cell installs its own frameworks, so tox does not need the large .venv.
$(TOX):
	$(PYTHON) -m venv .venv-tox
	.venv-tox/bin/python -m pip install --quiet 'tox>=4.28'
