# make sweep-NAME [NPROC=8] [MODEL=llama3_70b] [ARGS='batch=[1,8]'] runs the scenario NAME.
# The active Python is used if it has what a target needs. Otherwise .venv is made, once.

PYTHON ?= python3
TESTED := torch==2.13.0 triton==3.7.1
VENV := .venv/installed
TRITONS := oldest newest
TRITON_oldest := triton==3.6.0
TRITON_newest := triton

RUN_NEEDS := torch cloudpickle hydra jinja2 matplotlib pandas psutil pyarrow pydantic pynvml rich yaml
DEV_NEEDS := $(RUN_NEEDS) hypothesis huggingface_hub ipykernel pytest scipy submitit transformers triton xdist
has = $(shell $(PYTHON) -c 'import importlib.util as u, sys; \
	print("yes" * all(map(u.find_spec, sys.argv[1:])))' $(1) 2>/dev/null)
python_with = $(if $(call has,$(1)),$(PYTHON),.venv/bin/python)
RUN_PYTHON := $(call python_with,$(RUN_NEEDS))
DEV_PYTHON := $(call python_with,$(DEV_NEEDS))
LINT_PYTHON := $(call python_with,$(DEV_NEEDS) ruff mypy importlinter)
venv_for = $(if $(filter .venv/%,$(1)),$(VENV))

SWEEP = $(RUN_PYTHON) -m sweeper
KEYS = $(if $(NPROC),'nproc=$(NPROC)') $(if $(MODEL),'model=$(MODEL)') $(ARGS)

.PHONY: help sweep-attention bench test test-slow test-tritons test-cluster test-soak lint

help:
	@echo "make sweep-NAME      one scenario; takes NPROC, MODEL and ARGS"
	@echo "make sweep-attention the four kernel scenarios, on four models: conf/experiment/attention.yaml"
	@echo "make bench           the kernels' ratios and the runner's own cost"
	@echo "make test | test-slow | test-tritons | test-cluster | test-soak | lint"

sweep-attention: $(call venv_for,$(RUN_PYTHON))
	$(SWEEP) +experiment=attention $(KEYS)

sweep-%: $(call venv_for,$(RUN_PYTHON))
	$(SWEEP) scenario=$* $(KEYS)

bench: $(call venv_for,$(RUN_PYTHON))
	$(RUN_PYTHON) -m tests.benchmarks $(ARGS)

# Hundreds of processes import the source. Under PYTHONDONTWRITEBYTECODE each would compile it.
test test-slow: $(call venv_for,$(DEV_PYTHON))
	$(DEV_PYTHON) -m compileall -q sweeper scenarios
	$(DEV_PYTHON) -m pytest -n 2 --dist loadfile $(if $(filter test-slow,$@),-m slow) $(ARGS)

# The kernels compile on the oldest Triton that they support, and on the newest release.
test-tritons: $(call venv_for,$(DEV_PYTHON))
	$(MAKE) --no-print-directory -j2 --keep-going --output-sync $(TRITONS:%=test-triton-%)

test-triton-%: $(call venv_for,$(DEV_PYTHON))
	rm -rf .tritons/$*
	$(DEV_PYTHON) -m pip install --quiet --no-deps --no-compile --target .tritons/$* '$(TRITON_$*)'
	PYTHONPATH=.tritons/$* $(DEV_PYTHON) -c 'import triton; print("Triton", triton.__version__)'
	PYTHONPATH=.tritons/$* $(DEV_PYTHON) -m pytest -q -p no:cacheprovider -m '' -k compiles \
		tests/scenarios/kernels/test_attention_compiles.py tests/scenarios/kernels/test_allreduce.py

test-cluster: $(call venv_for,$(DEV_PYTHON))
	$(DEV_PYTHON) -m pytest -m cluster $(ARGS)

test-soak: $(call venv_for,$(DEV_PYTHON))
	$(DEV_PYTHON) -m pytest -m soak $(ARGS)

lint: $(call venv_for,$(LINT_PYTHON))
	$(LINT_PYTHON) -m ruff check .
	$(LINT_PYTHON) -m ruff format --check .
	$(LINT_PYTHON) -m mypy
	$(LINT_PYTHON) -c 'from importlinter.cli import lint_imports_command as lint; lint()'

$(VENV): pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet $(TESTED) --editable '.[dev]'
	touch $@
