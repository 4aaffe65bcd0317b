PYTHON ?= python3
BIN := .venv/bin
# Scenarios and tests mostly wait, so three can share a core.
JOBS ?= $(shell n=$$((3 * $$(nproc))); echo $$((n > 8 ? 8 : n)))
# The markers of the tests that `make test` leaves out.
HEAVY := tvm or systems or boards or browser or docs or slow
# Scenarios start hundreds of daemons, and each would compile the stack anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: scenarios floors test test-all test-rest lint mutants bench matrix

scenarios: .venv/.plain
	$(BIN)/pytest scenarios/ -n $(JOBS) --maxschedchunk 1 --rpc-target=rpcstack --rpc-target=sim --rpc-target=sim-gateway

# The simulation and a few real scenarios, on the lowest version of each dependency that
# pyproject.toml admits.
floors:
	$(PYTHON) -m venv --clear .venv-floors
	sed -n 's/^  "\([a-z0-9-]*\)[^"]*>=\(.*\)",$$/\1==\2/p' pyproject.toml >.venv-floors/pins
	.venv-floors/bin/pip install --quiet --disable-pip-version-check -c .venv-floors/pins --editable .
	.venv-floors/bin/pytest scenarios/ -n $(JOBS) --maxschedchunk 1 --rpc-report=reports/floors \
		--rpc-target=sim --rpc-target=rpcstack --rpc-target=subprocess \
		-k 'sim or exploration or sleeps or segfaults or restart or test_a_reset'

test: .venv/.dev
	$(BIN)/pytest tests/ -n $(JOBS) --dist worksteal -m "not ($(HEAVY))"

# MARKS chooses among them, as in: make test-all MARKS="tvm or docs"
test-all: .venv/.all
	$(BIN)/pytest tests/ -n $(JOBS) --dist worksteal -m "$(MARKS)"

# Without the few longest, .ci/run keeps within its half hour.
test-rest: MARKS = ($(HEAVY)) and not long
test-rest: test-all

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

mutants: .venv/.plain
	$(BIN)/rpcharness mutants

bench: .venv/.tvm
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.tuning
	$(BIN)/python -m benchmarks.gateway
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.record
	$(BIN)/python -m benchmarks.simulation
	$(BIN)/python -m benchmarks.exploring

matrix: .venv/.dev
	rm -rf reports/matrix
	$(BIN)/nox --error-on-missing-interpreters

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.plain: EXTRAS :=
.venv/.dev: EXTRAS := [dev]
.venv/.tvm: EXTRAS := [dev,tvm]
.venv/.all: EXTRAS := [dev,tvm,grpc,gunicorn,celery,ray,neighbours]
.venv/.plain .venv/.dev .venv/.tvm .venv/.all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	touch $@
