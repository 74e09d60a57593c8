# `make demo` and `make test` set up everything they need in .venv.

PYTHON ?= python3
VENV ?= .venv
ENGINE ?= $(shell nvidia-smi -L 2>/dev/null | grep -q GPU && echo gpu || echo cpu)

BIN := $(VENV)/bin
# Tests also wait, for the clock and for other processes, so three keep two cores busy.
PARALLEL := --numprocesses 3 --dist loadgroup
READY := $(VENV)/.ready-$(ENGINE)
SOURCES := pyproject.toml requirements/dev.in --extra opencompass --override requirements/overrides.txt
# The tests check our use of vLLM's internals against these GPU wheels, with no GPU.
WHEELS := .vllm/0.35.0 .vllm/0.36.0
cpu_build = requirements/cpu-$(1).txt --override requirements/cpu-$(1).txt

export VLLM_NO_USAGE_STATS := 1
export VLLM_HOST_IP := 127.0.0.1
export GLOO_SOCKET_IFNAME := lo
ifeq ($(ENGINE),cpu)
OLDEST := 10
# With these, a small CPU engine starts in 30 s and not 160 s.
export VLLM_CPU_KVCACHE_SPACE := 1
export TORCHDYNAMO_DISABLE := 1
export VLLM_ENABLE_V1_MULTIPROCESSING := 0
else
OLDEST := 11
export DEMO_GPUS := 1
endif

.PHONY: demo test test-quick test-versions lint setup lock

demo: $(READY)
ifneq ($(filter 1 true True,$(VLLM_USE_MODELSCOPE)),)
	$(BIN)/uv pip install --quiet --python $(VENV) modelscope
endif
	$(BIN)/opencompass configs/demo.py --debug

# The tests run side by side, and an engine's threads wait for each other on busy cores.
test test-quick: export VLLM_CPU_OMP_THREADS_BIND := nobind
test test-quick: export OMP_NUM_THREADS := 1
# The tests start dozens of processes, and each would compile this package again.
test test-quick: export PYTHONDONTWRITEBYTECODE :=

test: $(READY) $(WHEELS)
	$(BIN)/pytest $(PARALLEL)

test-quick: $(READY) $(WHEELS)
	$(BIN)/pytest $(PARALLEL) -m "not engine"

test-versions: test-vllm-0.13.0 test-vllm-0.32.0

test-vllm-%: $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv-$*
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-$* --editable ".[opencompass]" \
		-r requirements/dev.in --override requirements/overrides.txt -r $(call cpu_build,$*)
	.venv-$*/bin/pytest $(PARALLEL) -m engine tests/real

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(READY)

lock: $(BIN)/uv
	$(LOCK) --python-version 3.10 $(call cpu_build,0.26.0) -o requirements/cpu.lock
	$(LOCK) --python-version 3.11 requirements/gpu.in -o requirements/gpu.lock

LOCK = $(BIN)/uv pip compile --quiet --no-annotate --custom-compile-command "make lock" \
	--python-platform x86_64-manylinux_2_35 $(SOURCES)

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(not (3, $(OLDEST)) <= sys.version_info < (3, 13))' || \
		{ echo "The $(ENGINE) build needs Python 3.$(OLDEST) to 3.12: try make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

.vllm/%: | $(READY)
	$(BIN)/uv pip install --quiet --python $(VENV) --no-deps --target $@.part vllm==$*
	mv $@.part $@

# Without bytecode, each new process spends a minute on imports.
$(READY): requirements/$(ENGINE).lock pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --no-deps -r $< --editable .
	touch $@
