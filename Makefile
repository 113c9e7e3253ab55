MODEL ?=
ARGS ?=
GPU ?=
export GPU
PREFIX ?= /usr/local
SECONDS_EACH ?= 60

PYTHON := .venv/bin/python
# One word for the shell, even with spaces in it. Not every shell expands the ~ in MODEL=~/file.
MODEL_WORD = $(if $(MODEL),'$(subst ','\'',$(patsubst ~/%,$(HOME)/%,$(MODEL)))')

.PHONY: help run fleet router build install wheel test test-arm test-data lint format sanitize soak check-lm-eval check-aiperf check-plan gpu-check bench fuzz oracle deb packages clean venv
# The goals share apt's lock and the build folder. Each is parallel within itself.
.NOTPARALLEL:

help: ## Show these goals
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

run: build ## Serve MODEL (default: SmolLM2-360M-Instruct), with the flags in ARGS
	@exec build/tickwise serve $(or $(MODEL_WORD),HuggingFaceTB/SmolLM2-360M-Instruct) $(ARGS)

fleet: build router ## Serve MODEL with two workers behind vllm-router, and Prometheus over them; try ARGS=--help
	@scripts/packages.sh fleet
	@exec python3 scripts/fleet.py $(or $(MODEL_WORD),HuggingFaceTB/SmolLM2-360M-Instruct) $(ARGS)

build: ## Build build/tickwise; GPU=vulkan or GPU=cuda adds that kind of device
	@scripts/packages.sh build $(GPU)
	@scripts/build.sh release tickwise

install: build ## Install the command, the library and its headers under PREFIX (default /usr/local)
	@scripts/build.sh release tickwise tickwise_shared
	cmake --install build --strip --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

wheel: venv ## Build the Python wheel into dist; takes GPU
	@scripts/packages.sh build wheel $(GPU)
	@scripts/wheel.sh

test: ## Run the unit tests, the end-to-end tests, those of the wheel and an install, and 30 seconds of soak
	@scripts/packages.sh build unit python e2e wheel vulkan software-gpu
	@$(MAKE) --no-print-directory test-data router
	@GPU= GPU_TESTS=ON scripts/build.sh release all
	ctest --test-dir build --output-on-failure --no-tests=error
	$(PYTHON) -m pytest
	@GPU= scripts/wheel.sh
	$(PYTHON) -m pytest tests/library

test-data: venv ## Download the model, vocabularies and templates that the tests read
	@HF_HUB_DISABLE_TELEMETRY=1 $(PYTHON) scripts/fetch_test_data.py

lint: venv ## Check format, types, includes and clang-tidy's findings
	@scripts/packages.sh build unit vulkan wheel format lint
	@scripts/lint.sh

format: venv ## Format the C++ and Python sources
	@scripts/packages.sh format
	@scripts/lint.sh --format

sanitize: test-data ## Run the unit tests under ASan and UBSan, and the threaded ones under TSan
	@scripts/packages.sh build unit
	@scripts/sanitize.sh

test-arm: ## Cross-compile the kernels for Arm and run their tests under qemu-user
	@scripts/packages.sh build unit arm
	cmake -S tests/arm -B build/arm -G Ninja --log-level=WARNING
	cmake --build build/arm
	ctest --test-dir build/arm --parallel "$$(nproc)" --output-on-failure --no-tests=error

soak: build venv ## Drive 200 mixed clients for ten minutes; takes MODEL, and the driver's flags in ARGS
	$(PYTHON) tests/e2e/soak.py $(MODEL_WORD) $(ARGS)

check-lm-eval: build test-data ## Check that lm-eval scores a task through the server as with transformers (installs torch)
	$(PYTHON) tests/e2e/check_lm_eval.py

check-aiperf: build test-data ## Check that AIPerf runs against the server without an error
	$(PYTHON) tests/e2e/check_aiperf.py

gpu-check: ## Run the conformance suite and the benchmark on a real GPU; needs GPU=vulkan or GPU=cuda
	@scripts/gpu_check.sh $(if $(MODEL),--model $(MODEL_WORD)) $(ARGS)

check-plan: build test-data ## Check tickwise plan against a real server, on an idle machine; takes MODEL and ARGS
	@PYTHONPATH=scripts exec $(PYTHON) bench/plan_check.py $(if $(MODEL),--model $(MODEL_WORD)) $(ARGS)

bench: build venv ## Measure against llama.cpp and OpenVINO, and update docs/performance.md; try ARGS=--help
	@PYTHONPATH=scripts exec $(PYTHON) bench/side_by_side.py $(ARGS)

fuzz: test-data ## Fuzz each parser for SECONDS_EACH (default 60), or only those named in ARGS
	@scripts/packages.sh build fuzz
	@scripts/fuzz.sh $(SECONDS_EACH) $(ARGS)

oracle: test-data ## Record tests/fixtures anew from transformers and llama.cpp (installs torch)
	@scripts/packages.sh build
	@scripts/oracle.sh

deb: build ## Build the Debian package into dist
	@scripts/packages.sh deb
	@scripts/build.sh release tickwise tickwise_shared
	@scripts/deb.sh dist

packages: deb wheel test-data ## Build the wheel and the .deb, and check the .deb and the git URL outside the checkout
	@scripts/packages.sh deb-checks
	$(PYTHON) -m pytest tests/packages/check_deb.py tests/library/check_git_url.py

clean: ## Remove the build folders, dist and the virtual environment
	rm -rf build build-wheel dist .venv

router:
	@scripts/packages.sh python
	@PIP_COMPILE=false scripts/venv.sh "$${XDG_CACHE_HOME:-$$HOME/.cache}/tickwise/vllm-router-venv" requirements/vllm-router.txt

venv:
	@scripts/packages.sh python
	@scripts/venv.sh .venv requirements/test.txt
