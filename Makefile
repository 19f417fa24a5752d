PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal
PIP := $(BIN)/python -m pip --disable-pip-version-check
NPM := npm --silent --no-audit --no-fund --ignore-scripts --omit-lockfile-registry-resolved

# $(call install,ENVIRONMENT,ARGUMENTS). uv is ten times as fast as pip, but only pip reads pip's settings for a mirror.
install = $(BIN)/uv pip install --quiet --no-deps --python $1 $2 || $(PIP) --python $1 install --quiet --no-deps $2

# Each folder of tests/clients pins one client, from PyPI or from npm.
PYTHON_CLIENTS := $(dir $(wildcard tests/clients/*/requirements.in))
NODE_CLIENTS := $(dir $(wildcard tests/clients/*/package.json))

# The tests start many processes, each of which would otherwise compile the whole source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-postgres test-clients test-norns test-fuzz test-all clients simulate lint chaos bench bench-pages freeze lock

run: .venv/installed ## Serve the demo, and print a link that signs you in
	$(BIN)/handrail serve --demo $(ARGS)

test: .venv/installed ## The suite, on SQLite, without its slow part
	$(PYTEST) -m "not (slow or clients or norns or fuzz)" $(ARGS)

test-slow: .venv/installed ## The slow part, on SQLite: processes, the browser, and every route as every role
	$(PYTEST) -m "slow and not clients" $(ARGS)

test-postgres: .venv/installed ## Both parts, on a throwaway PostgreSQL
	scripts/with-postgres $(PYTEST) $(ARGS)

test-clients: clients ## Other people's agent frameworks and protocol clients against the server
	$(PYTEST) --dist loadfile -m clients tests/clients $(ARGS)

clients: .venv/installed $(PYTHON_CLIENTS:=.venv/installed) $(NODE_CLIENTS:=node_modules/.installed)

test-norns: .venv/installed tests/norns/.venv/installed ## The real norns-sdk against the server
	$(BIN)/pytest -m norns tests/norns

test-fuzz: .venv/installed tests/fuzz/.venv/installed ## schemathesis on the OpenAPI document
	$(BIN)/pytest -m fuzz tests/fuzz

test-all: lint test test-slow test-postgres test-clients test-norns test-fuzz ## All that CI runs and all that it leaves out
	$(MAKE) chaos ARGS="--runs 300 --faults 17"
	$(MAKE) chaos ARGS="--runs 150 --faults 10 --sqlite"
	$(MAKE) chaos ARGS="--runs 100 --faults 0 --plant receipts-unread"
	scripts/check-install wheel git sdk

simulate: .venv/installed ## The engine's simulation, with 20,000 seeds in place of 200
	HANDRAIL_TEST_SEEDS=20000 $(MAKE) --no-print-directory test ARGS=tests/runs/engine

lint: .venv/installed ## Style, layers, types, and that the migrations match the models
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	HANDRAIL_DATA_DIR=.venv/lint-data $(BIN)/mypy
	HANDRAIL_DATA_DIR=.venv/lint-data $(BIN)/python manage.py makemigrations --check --dry-run

chaos: .venv/installed ## The fault campaign: 5,000 runs and over 200 faults. ARGS=--help shows its other forms
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/installed bench/.venv/installed ## Handrail beside its peers. ARGS=--help lists the measures
	scripts/with-postgres $(BIN)/python -m bench $(ARGS)

bench-pages: .venv/installed ## Every page on 100,000 runs, beside the demo. ARGS=--sqlite needs no PostgreSQL
	$(if $(filter --sqlite,$(ARGS)),,scripts/with-postgres) $(BIN)/python -m bench.pages $(ARGS)

freeze: .venv/installed ## Store this version's databases and interfaces, which later ones are tested against
	HANDRAIL_TEST_POSTGRES= $(BIN)/python -m tests.releases
	scripts/with-postgres $(BIN)/python -m tests.releases

lock: .venv/installed ## Update the pinned dependencies to match pyproject.toml and each requirements.in
	$(LOCK) pyproject.toml --extra dev -o requirements.txt
	$(LOCK) bench/requirements.in -o bench/requirements.txt
	$(LOCK) tests/norns/requirements.in -o tests/norns/requirements.txt
	$(LOCK) tests/fuzz/requirements.in -o tests/fuzz/requirements.txt
	for client in $(PYTHON_CLIENTS); do $(LOCK) $${client}requirements.in -o $${client}requirements.txt || exit; done
	for client in $(NODE_CLIENTS); do $(NPM) install --prefix $$client --package-lock-only || exit; done
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Handrail needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	@echo "Installing the pinned dependencies into .venv."
	@$(PYTHON) -m venv .venv
	@$(PIP) install --quiet --constraint requirements.txt uv
	@$(call install,.venv,-r requirements.txt)
	@$(call install,.venv,--no-build-isolation --editable .)
	@touch $@

# The benchmark's peers and other people's clients each get an environment of their own.
%/.venv/installed: %/requirements.txt | .venv/installed
	$(PYTHON) -m venv --without-pip $*/.venv
	$(call install,$*/.venv,-r $<)
	@touch $@

%/node_modules/.installed: %/package-lock.json
	$(NPM) ci --prefix $*
	@touch $@
