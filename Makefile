# make                 regenerate the kernels, and verify them on every target
# make test            lint, types and tests
# make test-slow       the tests that need the slowest emulators, or a whole build of their own
# make test-peers      compare with PyTorch, ONNX Runtime, TFLite Micro and LiteRT
# make test-oldest     test with the oldest NumPy, onnx, tflite, Jinja and click that are allowed
# make test-platforms  build for Windows, macOS, Cortex-M and other CPUs, and run what can be run
# make test-predictions   test make bench-arm, which needs a QEMU that loads plugins
# make bench           time qkern beside its peers; BENCH="--help" lists the options
# make bench-sweep     the part of that which times odd shapes beside PyTorch's floats
# make bench TFLITE=folder   check a folder of TFLite files, and time them beside LiteRT
# make bench-arm [TFLITE=folder]   predict layers, and those files, on ARM cores beside XNNPACK
#
# Each installs what it needs: system packages through .ci/packages, and the rest into .venv.
# Paths here are relative, so that the checkout's own may hold spaces.

PYTHON ?= python3
WORKERS ?= 2
BENCH ?=
TFLITE ?=

VENV := .venv
RUN := $(VENV)/bin/python -m
INSTALL := $(RUN) pip install --quiet --no-compile --editable
PYTEST := PATH="$$PWD/$(VENV)/bin:$$PATH" OMP_NUM_THREADS=1 $(RUN) pytest -n $(WORKERS)
DEBIAN_PEACHPY := /usr/lib/python3/dist-packages/peachpy
OLDEST := build/oldest
UV := build/uv/bin/uv --quiet --no-python-downloads
OLDEST_TESTS := tests/released tests/importers tests/graph tests/cli \
  $(addprefix tests/ops/test_,tensor.py quantize.py layer_arguments.py)

.PHONY: all generate verify test lint types test-slow test-peers test-oldest test-platforms
.PHONY: bench bench-layers bench-models bench-encoders bench-sweep bench-tflite bench-arm
.PHONY: test-predictions clean peachpy
.NOTPARALLEL:

all: generate verify

generate: $(VENV)/base.stamp
	$(RUN) qkern.cli generate

verify: packages-verify $(VENV)/base.stamp
	$(RUN) qkern.cli verify

test: packages-test lint types peachpy
	$(PYTEST) --dist worksteal -m "not slow"

test-slow: packages-test peachpy
	$(PYTEST) --dist worksteal -m slow

lint: $(VENV)/dev.stamp
	$(RUN) ruff check
	$(RUN) ruff format --check

# mypy cannot follow an editable install that joins several folders, so it checks a joined copy.
types: $(VENV)/dev.stamp
	@rm -rf build/types && mkdir -p build/types
	@cp -Rp runtime/qkern $(wildcard benchmarks examples) build/types
	@cp -Rp cli codegen build/types/qkern
	cd build/types && ../../$(RUN) mypy --config-file ../../pyproject.toml --cache-dir ../mypy .

test-peers: packages-verify $(VENV)/peers.stamp
	$(PYTEST) --dist loadfile tests/peers

test-platforms: packages-platforms $(VENV)/platforms.stamp
	$(PYTEST) --dist worksteal tests/platforms

test-predictions: packages-predictions $(VENV)/peers.stamp
	$(PYTEST) tests/predictions

# NumPy 1.24 has no wheels after Python 3.11. A later Python gets the oldest versions that have.
test-oldest: packages-verify build/uv/stamp
	for python in "$(PYTHON)" python3.10 python3.11 "$(PYTHON)"; do \
	  "$$python" -c 'import sys; sys.exit(sys.version_info >= (3, 12))' 2>/dev/null && break; \
	done; \
	$(UV) venv --clear --python "$$("$$python" -c 'import sys; print(sys.executable)')" $(OLDEST)
	$(UV) pip install --python $(OLDEST) --resolution lowest-direct --only-binary :all: \
	  --requirements pyproject.toml --extra onnx --extra tflite
	$(UV) pip install --python $(OLDEST) pytest --editable .
	$(OLDEST)/bin/python tests/support/oldest_versions.py
	$(OLDEST)/bin/python -m pytest --quiet $(OLDEST_TESTS)

bench: $(if $(TFLITE),bench-tflite,bench-layers $(if $(BENCH),,bench-models bench-encoders bench-sweep))

bench-layers: $(VENV)/peers.stamp
	$(RUN) benchmarks $(BENCH)

bench-models: $(VENV)/peers.stamp
	$(RUN) benchmarks.models $(BENCH)

bench-encoders: $(VENV)/peers.stamp
	$(RUN) benchmarks.encoders $(BENCH)

bench-sweep: $(VENV)/peers.stamp
	$(RUN) benchmarks.sweep $(BENCH)

# Make exports a variable of its command line, so the shell need not parse the folder's name.
bench-tflite: $(VENV)/peers.stamp
	$(RUN) benchmarks.tflite_files $(BENCH) -- "$$TFLITE"

bench-arm: packages-predictions $(VENV)/peers.stamp
	$(RUN) benchmarks.arm $(BENCH) -- "$$TFLITE"

clean:
	rm -rf build dist *.egg-info .pytest_cache .ruff_cache

# ---- Set-up ----

packages-%:
	@PYTHON="$(PYTHON)" sh .ci/packages $*

$(VENV)/base.stamp: pyproject.toml | packages-base
	test -x $(VENV)/bin/pip || "$(PYTHON)" -m venv $(VENV)
	$(INSTALL) .
	@touch $@

$(VENV)/dev.stamp: $(VENV)/base.stamp
	$(INSTALL) ".[dev]"
	@touch $@

$(VENV)/peers.stamp $(VENV)/platforms.stamp: $(VENV)/%.stamp: $(VENV)/dev.stamp
	$(INSTALL) ".[$*]"
	@touch $@

# Unlike pip, uv can choose the lowest versions that pyproject.toml allows.
build/uv/stamp: | packages-base
	"$(PYTHON)" -m venv --clear build/uv
	build/uv/bin/python -m pip install --quiet "uv>=0.8"
	@touch $@

# The PeachPy that pip finds is for Python 2, so the venv borrows Debian's.
peachpy: $(VENV)/dev.stamp
	@for site in $(VENV)/lib/python*/site-packages; do \
	  test -e $$site/peachpy || test ! -d $(DEBIAN_PEACHPY) || ln -s $(DEBIAN_PEACHPY) $$site; \
	done
