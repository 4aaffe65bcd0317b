PYTHON ?= python3
BIN := .venv/bin
# Scenarios mostly wait, so three can share a core.
JOBS ?= $(shell n=$$((3 * $$(nproc))); echo $$((n > 8 ? 8 : n)))
# Scenarios start hundreds of daemons, and each would compile the stack anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: scenarios floors test lint mutants bench matrix

scenarios: .venv/.plain
	$(BIN)/pytest scenarios/ -n $(JOBS) --maxschedchunk 1 --rpc-target=rpcstack --rpc-target=sim --rpc-target=sim-gateway

# The scenarios again, on the lowest version of each dependency that pyproject.toml admits.
floors:
	$(PYTHON) -m venv --clear .venv-floors
	sed -n 's/^  "\([a-z0-9-]*\)[^"]*>=\(.*\)",$$/\1==\2/p' pyproject.toml >.venv-floors/pins
	.venv-floors/bin/pip install --quiet --disable-pip-version-check -c .venv-floors/pins --editable .
	.venv-floors/bin/pytest scenarios/ -n $(JOBS) --maxschedchunk 1 --rpc-report=reports/floors

test: .venv/.all
	command -v chromium || command -v google-chrome || $(BIN)/playwright install chromium
	$(BIN)/pytest tests/ -n 3 --dist worksteal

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
.venv/.all: EXTRAS := [dev,tvm,grpc,gunicorn,celery,ray]
.venv/.plain .venv/.dev .venv/.tvm .venv/.all: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	touch $@
