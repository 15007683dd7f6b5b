PYTHON ?= python3
BIN := .venv/bin
ACP_AGENT := @agentclientprotocol/codex-acp@2.13.0
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
EDITABLE := --config-settings editable_mode=strict --editable
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --durations 10
SOURCES := $(sort $(shell find api scenarios adapters engine projections domain -type f -not -name '*.pyc'))

# Tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

# Two runs of pip must not share .venv.
.NOTPARALLEL:
.PHONY: demo test test-slow test-outside fuzz simulate-long covering-runs mutation lint bench install install-all

demo: install
	@$(BIN)/retinue demo

test: .venv/dev install
	$(PYTEST) -m 'not slow'

test-slow: .venv/dev install
	$(PYTEST) -m slow

# Ray and the real agent programs get a network with only loopback, and none of the caller's environment.
test-outside: .venv/outside .venv/npm install
	unshare --net $$([ $$(id -u) = 0 ] || echo --map-root-user) \
		env -i PATH="$$PATH" CI="$$CI" LANG=C.UTF-8 \
		sh -c 'ip link set lo up && $(PYTEST) $(or $(ARGS),tests/outside)'

fuzz: .venv/dev install
	FUZZ_ROUNDS=$(or $(ROUNDS),25) FUZZ_SEED=$(or $(SEED),1) $(PYTEST) --timeout 3600 tests/fuzz

# It goes on from the seed that it had reached. SEED starts new totals from that seed.
simulate-long: install
	$(BIN)/python tests/long_run.py --crashes $(or $(CRASHES),1000000) $(if $(SEED),--seed $(SEED))

covering-runs: install
	$(BIN)/python tests/support/covering_runs.py $(ARGS)

mutation: .venv/mutation install
	$(BIN)/python tests/mutation.py $(ARGS)

lint: .venv/dev install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p retinue
	$(BIN)/lint-imports

bench: .venv/bench install
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/engines.py
	$(BIN)/python benchmarks/parallel_calls.py
	$(BIN)/python benchmarks/scale.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/waits.py
	$(BIN)/python benchmarks/analytics.py
	$(BIN)/python benchmarks/viewer.py
	$(BIN)/python benchmarks/listing.py
	$(BIN)/python benchmarks/evidence.py
	$(BIN)/python benchmarks/batch.py
	$(BIN)/python benchmarks/models.py

# A strict editable install links file by file, so it is repeated when the list of files changes.
install: .venv/core
	@echo $(SOURCES) | cmp -s - .venv/sources || \
		{ $(PIP) --no-deps $(EDITABLE) . && echo $(SOURCES) > .venv/sources; }

# The python3 that macOS supplies is too old, and pip's own error would not say what to do.
CHECK_PYTHON = $(PYTHON) -c 'import sys; sys.version_info >= (3, 11, 5) or sys.exit( \
	"Retinue needs Python 3.11.5 or later, and $(PYTHON) is %d.%d.%d. Install a newer Python and name" \
	" it, as in: make demo PYTHON=python3.13" % sys.version_info[:3])'

# All that CI needs, with one run of pip. Each file in .venv marks one extra as installed.
install-all:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv
	$(PIP) $(PIP_OPTIONS) $(EDITABLE) '.[bench,outside]'
	@echo $(SOURCES) > .venv/sources
	@touch .venv/core .venv/dev .venv/bench .venv/outside

.venv/core .venv/dev .venv/bench .venv/mutation .venv/outside: pyproject.toml constraints.txt
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv
	$(PIP) $(EDITABLE) $(if $(filter core,$(@F)),.,'.[$(@F)]')
	@echo $(SOURCES) > .venv/sources
	@touch .venv/core $@

.venv/npm: Makefile
	npm install --silent --no-audit --no-fund --prefix $@ $(ACP_AGENT)
	@touch $@
