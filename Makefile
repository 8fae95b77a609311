# Every target sets up what it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
BUILD := --no-build-isolation --editable . -Cbuild-dir=build/dev -Ccmake.define.LIEFM_WERROR=ON
SOURCES := CMakeLists.txt pyproject.toml $(wildcard csrc/* liefm/formulas/*.py liefm/codegen/*.py)
OUT ?= out
SCOPE ?= standard

.PHONY: demo test lint docs bench bench-quick gpu-compile gpu-check wheel-check portability

demo: .venv/.built
	$(BIN)/liefm reproduce --quick

test: .venv/.test
	$(BIN)/pytest -n auto --dist worksteal -q

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Any warning fails it: a broken link, or a public name with no docstring.
docs: .venv/.docs
	$(BIN)/python -m sphinx --conf-dir docs --fresh-env --fail-on-warning --quiet . build/site
	@echo Open build/site/index.html

# pypose overflows the stack under torch.compile, which would also break that pytest plugin.
bench: .venv/.bench
	mkdir -p $(OUT)
	$(BIN)/pytest bench -q -rs -p no:unraisableexception --scope $(SCOPE) --benchmark-quiet --benchmark-json $(OUT)/bench.json
	$(BIN)/python bench/report.py $(OUT)/bench.json $(OUT)
	$(BIN)/python bench/accuracy.py $(if $(filter quick,$(SCOPE)),8) > $(OUT)/accuracy.md

bench-quick:
	$(MAKE) bench SCOPE=quick OUT=build/bench-quick

# `make test` compiles a few of these kernels.
gpu-compile: .venv/.test
	LIEFM_TEST_EVERY_KERNEL=1 $(BIN)/pytest -n auto -q tests/test_gpu_compile.py

# Uses the Python on the PATH as it is, and no network.
gpu-check:
	$(PYTHON) bench/gpu_check.py $(OUT)

wheel-check: .venv/.test
	tools/check_wheel.sh "$(TORCH)" "$(FROM)"

portability: .venv/.test
	tools/check_portability.sh

.venv/.torch:
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade pip
	$(PIP) torch==2.13.0 nanobind scikit-build-core
	touch $@

.venv/.built: .venv/.torch $(SOURCES)
	$(PIP) $(BUILD)
	touch $@

# Triton is for Linux. It is installed last, as a CUDA build of torch asks for its own version.
.venv/.test .venv/.lint .venv/.docs .venv/.bench: .venv/.%: .venv/.built
	$(PIP) $(subst --editable .,--editable '.[$*]',$(BUILD))
	$(PIP) 'triton==3.6.0; sys_platform == "linux"'
	touch $@
