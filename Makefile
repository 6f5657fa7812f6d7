PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LINKS := build/links

.PHONY: demo test test-quick test-oldest lint format docs bench bench-scale soak gpu-check vllm-check

$(VENV)/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: $(VENV)/installed
	$(BIN)/seerdb demo

# One thread a worker: PyTorch's own threads would fight the other workers for the cores. So would DuckDB's,
# whose number only Slurm's variable sets; `make soak` leaves it unset.
# With bytecode, the many commands that tests start do not each compile seerdb again.
ONE_DUCKDB_THREAD := SLURM_CPUS_ON_NODE=1
test: $(VENV)/installed
	$(ONE_DUCKDB_THREAD) OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-quick:
	$(MAKE) test ARGS="$(addprefix tests/,core evidence datasets grading methods queries api cli) $(ARGS)"

# The oldest transformers that pyproject.toml accepts, laid over the environment's, so that torch is not installed twice.
# It needs huggingface-hub 1, which lacks the pytest plug-in that the environment's own declares.
test-oldest: OLDEST := $(shell sed -n 's/.*"transformers>=\([0-9.]*\),.*/\1/p' pyproject.toml)
test-oldest: OVERLAY = build/transformers-$(OLDEST)
test-oldest: $(VENV)/installed
	test -f $(OVERLAY)/installed || { $(BIN)/python -m pip install --quiet --upgrade --target $(OVERLAY) --no-deps "transformers==$(OLDEST).0" \
		&& $(BIN)/python -m pip install --quiet --upgrade --no-warn-conflicts --target $(OVERLAY) "huggingface-hub<2" && touch $(OVERLAY)/installed; }
	PYTHONPATH=$(OVERLAY) $(BIN)/python -c "import transformers; assert transformers.__version__ == '$(OLDEST).0'"
	PYTHONPATH="$(CURDIR)/$(OVERLAY)" $(MAKE) test ARGS="-p no:huggingface_hub tests/runners/test_families.py tests/runners/test_templates.py tests/runners/test_generation.py $(ARGS)"

# mypy and import-linter do not follow package-dir, so they read a tree of links with the installed layout.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(LINKS) && mkdir -p $(LINKS)/seerdb
	ln -s "$(CURDIR)"/seerdb/* $(foreach part,migrations queries reports runners,"$(CURDIR)/$(part)") $(LINKS)/seerdb/
	cd $(LINKS) && "$(CURDIR)/$(BIN)/mypy" --config-file ../../pyproject.toml --cache-dir ../mypy seerdb ../../scripts ../../examples
	cd $(LINKS) && "$(CURDIR)/$(BIN)/lint-imports" ../../pyproject.toml --no-cache

format: $(VENV)/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: $(VENV)/installed
	$(BIN)/mkdocs build --strict

bench: $(VENV)/installed
	$(BIN)/python -m tests.benchmarks.generation
	$(BIN)/python -m tests.benchmarks.reply_memory
	$(BIN)/python -m tests.benchmarks.scoring_rounds
	$(BIN)/python -m tests.benchmarks.scoring $(ARGS)

bench-scale: $(VENV)/installed
	$(BIN)/python -m tests.benchmarks.commands --samples 20
	$(BIN)/python -m tests.benchmarks.commands
	$(BIN)/python -m tests.benchmarks.commands --python
	$(BIN)/python -m tests.benchmarks.importing
	$(BIN)/python -m tests.benchmarks.logs
	$(BIN)/python -m tests.benchmarks.video
	$(BIN)/python -m tests.benchmarks.reporting
	$(BIN)/python -m tests.benchmarks.regrading
	$(BIN)/python -m tests.benchmarks.gaps
	$(BIN)/python -m tests.benchmarks.throughput
	$(BIN)/python -m tests.benchmarks.store
	$(BIN)/python -m tests.benchmarks.explorer
	$(BIN)/python -m tests.benchmarks.run_list
	$(BIN)/python -m tests.benchmarks.searching
	$(BIN)/python -m tests.benchmarks.labels

soak: $(VENV)/installed
	$(MAKE) test ARGS="-m soak" ONE_DUCKDB_THREAD=
	$(BIN)/python -m tests.support.soak

# It needs a vllm command, which is no dependency.
vllm-check: $(VENV)/installed
	$(BIN)/python -m tests.support.vllm_check

# Installs nothing: it is for a GPU machine that may have only what the script names.
gpu-check:
	$(if $(wildcard $(VENV)/installed),$(BIN)/python,$(PYTHON)) scripts/gpu_check.py $(ARGS)
