# `make run` installs what the default study needs into .venv and runs it. `make test` adds the rest.
# Override on the command line: PYTHON_VERSION=3.12 for another interpreter, UV=uv for an installed uv.
PYTHON_VERSION := $(shell cat .python-version)
UV_VERSION := 0.14.1
PINNED_UV := .tools/uv-$(UV_VERSION)/bin/uv
UV := $(PINNED_UV)
BIN := .venv/bin
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode
# uv rebuilds a project that is named on its command line every time, which needs the network. One read from
# stdin is rebuilt only when pyproject.toml changes.
install_project = echo '--editable $(1)' | $(INSTALL) --constraint constraints.txt --requirements -

DEV_EXTRAS := targets,slurm,dev
# pycuda is not in constraints.txt, because environment.yml takes conda-forge's build, which is older.
PYCUDA := pycuda==2026.1
# Its presence stops every later run from repeating a build that takes a minute to fail.
CUDA_FAILURE_LOG := .venv/cuda-failure.log
# The tests reproduce the integer __hadd with this old NVRTC.
OLD_TOOLKIT := nvidia-cuda-nvrtc-cu12==12.1.105 nvidia-cuda-runtime-cu12==12.1.105 \
	nvidia-cuda-nvcc-cu12==12.1.105 nvidia-cuda-cccl-cu12==12.1.109

# `activate` holds the path at which .venv was created, so a moved or copied environment fails the -ef test.
IS_VENV_VALID := (. $(BIN)/activate && [ "$$VIRTUAL_ENV" -ef .venv ] && [ "$(PYTHON_VERSION)" = \
	"$$($(BIN)/python -I -c 'import sys; print("%d.%d" % sys.version_info[:2] + sys.abiflags)')" ]) 2>/dev/null

.PHONY: run test test-quick lint format wheel pins uv venv install install-dev

run: install
	$(BIN)/kernelsweep run

test: install-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal

test-quick: install-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m "not slow"

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow/rules

format: install-dev
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow/rules

wheel: uv
	$(UV) build --quiet --wheel --python $(PYTHON_VERSION)

pins: uv
	$(UV) pip compile --quiet --upgrade --universal --all-extras --python-version 3.12 --no-header \
		--no-annotate --no-emit-package pycuda pyproject.toml --output-file constraints.txt

uv: $(filter $(PINNED_UV),$(UV))

# pip runs outside the checkout, where pyenv would make python3 fail unless it has the .python-version.
$(PINNED_UV):
	@echo "Installing uv $(UV_VERSION) into .tools"
	@target="$$PWD/.tools/uv-$(UV_VERSION)" && cd / && PIP_ROOT_USER_ACTION=ignore python3 -m pip install \
		--quiet --no-user --upgrade --only-binary :all: --target "$$target" uv==$(UV_VERSION)

venv: uv
	@$(IS_VENV_VALID) || { echo "Creating .venv with Python $(PYTHON_VERSION) and installing into it"; \
		$(UV) venv --quiet --no-project --clear --force --seed --python $(PYTHON_VERSION) .venv; }

# The installs have no stamp files: uv verifies an up-to-date environment offline, and restores missing packages.
install: venv
	@$(call install_project,.)
	@$(BIN)/python -m compileall -q workflow
	@if nvidia-smi -L >/dev/null 2>&1; then PATH="$$PATH:/usr/local/cuda/bin"; \
		if ! command -v nvcc >/dev/null; then \
			echo "pycuda needs the CUDA toolkit, and nvcc is not on the PATH: the GPU will run OpenCL only"; \
		elif [ ! -f $(CUDA_FAILURE_LOG) ]; then [ -f .venv/cuda.log ] || echo "Building pycuda"; \
			$(call install_project,.[cuda]) $(PYCUDA) >.venv/cuda.log 2>&1 || \
				mv .venv/cuda.log $(CUDA_FAILURE_LOG); fi; fi
	@[ ! -f $(CUDA_FAILURE_LOG) ] || \
		echo "The cuda extra did not install, so the GPU will run OpenCL only. See $(CUDA_FAILURE_LOG); delete it to retry."

install-dev: install
	@$(call install_project,.[$(DEV_EXTRAS)])
	@if [ "$$(uname -sm)" = "Linux x86_64" ]; then $(INSTALL) --target .venv/toolkits/12.1 $(OLD_TOOLKIT); fi
