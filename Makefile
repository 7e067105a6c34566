# Each target sets up what it needs in .venv, at the versions in constraints.txt.

# Ray and ONNX Runtime, which the tests need, have no build for a Python after .python-version.
PYTHON ?= $(firstword $(shell command -v python$$(cat .python-version)) python3)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check
# .ci/install-programs puts the programs that Debian lacks in .tools.
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/programs/bin:$(PATH)

.PHONY: demo lint lint-protos format soak pins
.PHONY: test test-bounds test-image test-cluster test-kills
.PHONY: bench-s3 bench-ray bench-interfaces
.PHONY: bench bench-serving bench-vectors bench-features bench-client bench-writes bench-data

demo: .venv/.certa
	@$(BIN)/certa demo

test: .venv/.dev
	$(BIN)/pytest -ra $(TESTS)

# Kernels index without checks, so their tests also run with the checks compiled in, and as they
# are compiled for a processor with no optional instructions.
test-bounds: .venv/.dev
	NUMBA_BOUNDSCHECK=1 NUMBA_CPU_NAME=generic $(BIN)/pytest -ra tests/native tests/text tests/vector tests/search

# Apart from `test`, because it installs Certa afresh and compiles every kernel again.
test-image: .venv/.dev
	$(BIN)/pytest tests/deploy/image_steps.py

# In a network namespace with only loopback, so that no client library can reach anything else.
ISOLATED := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' isolated

test-cluster: .venv/.dev
	$(ISOLATED) $(BIN)/pytest -ra tests/cluster/s3_steps.py
	$(ISOLATED) $(BIN)/pytest -ra tests/cluster/ray_steps.py

bench-s3: .venv/.dev .venv/.bench bench-data
	$(ISOLATED) $(BIN)/python -m benchmarks.s3

bench-ray: .venv/.dev .venv/.bench bench-data
	$(ISOLATED) $(BIN)/python -m benchmarks.scaling

# `make test` runs a few of these rounds.
test-kills: .venv/.dev
	$(BIN)/python -m tests.store.kill_rounds 200 $(SEED)

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python protos/generate.py --check

# Apart from `lint`, because buf is not a Python package.
lint-protos:
	env buf lint protos

format: .venv/.dev
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

bench: .venv/.bench bench-data
	$(BIN)/python -m benchmarks.text $(SECTIONS)

bench-vectors: .venv/.bench bench-data
	$(BIN)/python -m benchmarks.vectors $(SECTIONS)

bench-serving: .venv/.bench bench-data
	$(BIN)/python -m benchmarks.serving

soak: .venv/.dev
	$(BIN)/python -m tests.server.soak $(SOAK)

bench-features: .venv/.bench bench-data
	$(BIN)/python -m benchmarks.features $(SECTIONS)

bench-interfaces: .venv/.bench bench-data
	$(BIN)/python -m benchmarks.interfaces $(SECTIONS)

bench-client: .venv/.bench bench-data
	$(BIN)/python -m benchmarks.client $(SECTIONS)

bench-writes: .venv/.bench bench-data
	$(BIN)/python -m benchmarks.writes $(SECTIONS)

bench-data: .tools/make-data/.installed
	.tools/make-data/bin/python -m benchmarks.make_data

# After a change to the dependencies. PINS=--upgrade moves every pin to its newest release.
pins: .venv/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.14 --all-extras \
		--no-header --no-annotate pyproject.toml --output-file constraints.txt $(PINS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and \
	"Certa needs Python 3.14 or newer. Name one with: make PYTHON=/path/to/python")'
	$(PYTHON) -m venv .venv

.venv/.certa: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Certa in .venv"
	@$(INSTALL) --constraint constraints.txt --editable .
	@touch $@

.venv/.dev .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Certa and its $* packages in .venv"
	@$(INSTALL) --constraint constraints.txt --editable '.[$*]'
	@touch $@ .venv/.certa

.tools/make-data/.installed: benchmarks/make_data/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install -qq --requirement $<
	@touch $@
