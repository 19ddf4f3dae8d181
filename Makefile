PYTHON ?= python3
# A tested release. Where pip knows a CPU build of it, this also avoids gigabytes of CUDA.
TORCH ?= torch==2.13.0
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
BIN := .venv/bin
export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: setup dev demo protos release lint test test-cluster images test-images test-versions peers bench

setup: .venv/.installed
dev: .venv/.dev-installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[server]"
	$(BIN)/python -m compileall -q clients models services
	touch $@

.venv/.dev-installed: .venv/.installed
	$(BIN)/pip install --quiet "$(TORCH)" --group dev
	touch $@

demo: setup
	$(BIN)/python tools/demo.py results/demo

protos: dev
	$(BIN)/python tools/generate.py

release: dev
	$(BIN)/python tools/generate.py --image protos/released.binpb
	$(BIN)/python -m tests.released.record

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Two processes of one thread each finish sooner than one of two.
test: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -rs -n 2 --dist loadfile

test-cluster: dev
	tools/install-cluster-programs
	$(BIN)/pytest -q -rs -m cluster tests/cluster

# TORCH_INDEX is the index of CPU wheels that PyTorch's install guide names. REGISTRY ends in a slash.
TARGETS ?= cpu minio
images:
	for target in $(TARGETS); do \
		index='$(TORCH_INDEX)'; [ $$target != cuda ] || index=; \
		docker build --file deploy/Dockerfile --target $$target --build-arg TORCH_INDEX="$$index" \
			--tag $(REGISTRY)littoral:$(VERSION)-$$target . || exit; \
	done

# As root, with 35 GB free in TMPDIR. The tests get a network of their own, which has nothing but loopback.
test-images: dev
	tools/install-cluster-programs
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
		TORCH_INDEX='$(TORCH_INDEX)' unshare --mount tools/build-images "$$folder" cuda torchserve cpu minio && \
		IMAGES=$$folder unshare --net sh -c 'ip link set lo up && $(BIN)/pytest -q -rsP -m images tests/images'

test-versions: dev
	$(BIN)/pytest -q -rsP -m versions tests/versions tests/test_docs.py

peers: .tools/peers/bin/python

.tools/peers/bin/python:
	$(PYTHON) -m venv .tools/peers
	.tools/peers/bin/pip install --quiet "$(TORCH)" scanpy igraph leidenalg scikit-image scikit-dimension py-pcha \
		opencv-python-headless pyro-ppl torch-geometric harmonypy==0.0.10 flashdeconv==0.2.0 \
		rctd-py==0.4.0 tacco==0.5.0
	.tools/peers/bin/pip install --quiet --no-deps starfysh==1.2.0 pybanksy==1.3.5 nichepca==0.1.0

# `make bench ONLY="spots zones"` runs some.
bench: dev peers
	$(BIN)/python -m tests.benchmarks $(ONLY)
