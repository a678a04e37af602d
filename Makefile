PYTHON ?= python3
# The benchmark runs the handlers on the function's own Python.
PYTHON313 ?= python3.13
BIN := .venv/bin
# The deploy test's emulator pins its own botocore, so it gets an environment of its own.
# It runs functions in that environment, which must hold boto3 as Lambda does.
MINISTACK := ministack==1.5.33 boto3

# More workers than cores, since the deploy tests mostly wait. tests/conftest.py orders the files.
PARALLEL := -n 4 --dist loadgroup --no-loadscope-reorder

export AWS_EC2_METADATA_DISABLED := true
export CDK_DISABLE_CLI_TELEMETRY := true
# Container images often set this. Each process that a test starts would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo template test quick lint soak bench try-bench

demo: .venv/.base
	@$(BIN)/votinova-receiver demo

template: .venv/.cdk
	$(BIN)/python -m votinova_cdk.plain_templates.build dist

test: .venv/.dev .venv-ministack/.done node_modules/.done
	$(BIN)/pytest $(PARALLEL)

quick: .venv/.dev
	$(BIN)/pytest $(PARALLEL) -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.dev
	$(BIN)/python -m tests.simulation $(if $(SEED),--seed $(SEED))

bench: .venv/.dev .venv-bench/.done
	$(BIN)/python -m benchmarks .venv-bench/bin/python $(OPTIONS)
	.venv-bench/bin/python -m benchmarks.zips

# Each benchmark once, at a tiny size and on any Python, only to show that it still runs.
try-bench: .venv/.dev
	$(BIN)/python -m benchmarks $(BIN)/python --rounds 1
	$(BIN)/python -m benchmarks.zips --rounds 1 --functions 2 --ignored-files 10
	$(BIN)/python -m benchmarks.commands --rows 200 --subscriptions 2 --lost-a-minute 10
	$(BIN)/python -m benchmarks.dev --deliveries 10 --reloads 2

# The pinned versions, without the CDK: the demo needs no Node.
.venv/.base: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e . $$(grep == requirements.txt | grep -v -e cdk -e constructs -e ^uv=)
	@touch $@

.venv/.cdk: .venv/.base
	$(BIN)/pip install --quiet -r requirements.txt
	@touch $@

.venv/.dev: .venv/.base requirements-dev.txt
	$(BIN)/pip install --quiet -r requirements-dev.txt
	@touch $@

.venv-ministack/.done: Makefile
	$(PYTHON) -m venv .venv-ministack
	.venv-ministack/bin/pip install --quiet $(MINISTACK)
	@touch $@

.venv-bench/.done: pyproject.toml requirements.txt
	$(PYTHON313) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet -r requirements.txt
	@touch $@

node_modules/.done: package.json package-lock.json
	npm ci --no-audit --no-fund
	@touch $@
