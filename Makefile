PYTHON ?= python3
# Installed first and alone: a range, as ms-swift asks for, can pull a CUDA build of several gigabytes.
TORCH := torch==2.13.0
SWIFT3 := ms-swift==3.12.6 msgspec deepspeed==0.18.4 ninja accelerate==1.12.0
# Ray and verl, and those of their requirements that .venv lacks.
VERL := ray==2.61.0 verl==0.9.1 TransferQueue==0.1.10 antlr4-python3-runtime==4.9.3 cachetools codetiming \
	hydra-core==1.3.8 msgpack omegaconf==2.3.1 orjson pylatexenc pyvers==0.1.0 pyzmq tensordict==0.10.0 torchdata==0.11.0
# For `ray job submit`. They get a folder of their own, since with them every `ray.init()` starts a dashboard.
RAY_JOB_SERVER := aiohttp-cors==0.8.1 opencensus==0.11.4 opencensus-context==0.1.3

# Installs the rest, into the environment that it runs in.
PIP ?= pip
within = VIRTUAL_ENV="$(CURDIR)/$(1)" PATH="$(CURDIR)/$(1)/bin:$$PATH"
site_packages = $$($(1)/bin/python -c 'import site; print(site.getsitepackages()[0])')

# Many tests wait for a job to stall, so two workers would leave two cores idle half of the time.
PYTEST_ARGS ?= --numprocesses 4 --dist loadfile --no-loadscope-reorder

# The Python version of the machine with the GPU, if it is not that of PYTHON.
GPU_PYTHON_VERSION ?=
GPU_CHECK_ARGS ?=
download = $(PYTHON) -m pip download --quiet --only-binary=:all: --dest .gpu-wheels \
	$(if $(GPU_PYTHON_VERSION),--python-version $(GPU_PYTHON_VERSION))

.PHONY: demo test test-slow lint matrix setup gpu-wheels gpu-check

demo: .venv/installed
	.venv/bin/grpo-trace demo

test: setup
	.venv/bin/pytest -m "not slow" $(PYTEST_ARGS)

test-slow: setup
	.venv/bin/pytest -m slow $(PYTEST_ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

matrix: .venv/installed
	tests/harmless/matrix.sh

# Without numpy, which would hide the version that the machine's torch and pandas were built for, and without the large
# wheels that only TensorBoard's own server needs.
gpu-wheels:
	rm -rf .gpu-wheels
	$(download) . hatchling pytest pytest-timeout
	rm .gpu-wheels/numpy-*.whl .gpu-wheels/pillow-*.whl .gpu-wheels/tensorboard_data_server-*.whl
	$(download) --no-deps --requirement lab/gpu_check/swift-wheels.txt

gpu-check:
	$(PYTHON) -m lab.gpu_check $(GPU_CHECK_ARGS)

setup: .venv/installed .venv-swift3/installed .venv-verl/installed

.venv/installed: pyproject.toml
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile $(TORCH)
	$(call within,.venv) $(PIP) install --quiet $(TORCH) -e '.[swift,dev]'
	touch $@

# A job's environment, with ms-swift 3 and without grpo-trace.
.venv-swift3/installed: Makefile
	test -x .venv-swift3/bin/pip || $(PYTHON) -m venv .venv-swift3
	.venv-swift3/bin/pip install --quiet --no-compile $(TORCH)
	$(call within,.venv-swift3) $(PIP) install --quiet $(TORCH) $(SWIFT3)
	touch $@

# A job's environment, with Ray and verl on top of the packages of .venv.
.venv-verl/installed: Makefile .venv/installed lab/ray_ports.py
	test -x .venv-verl/bin/pip || $(PYTHON) -m venv .venv-verl
	echo "$(call site_packages,.venv)" > "$(call site_packages,.venv-verl)/base.pth"
	cp lab/ray_ports.py "$(call site_packages,.venv-verl)/lab_ray_ports.py"
	echo "import lab_ray_ports" > "$(call site_packages,.venv-verl)/ray_ports.pth"
	$(call within,.venv-verl) $(PIP) install --quiet --no-deps $(VERL)
	$(call within,.venv-verl) $(PIP) install --quiet --no-deps --upgrade --target .venv-verl/job-server $(RAY_JOB_SERVER)
	touch $@
