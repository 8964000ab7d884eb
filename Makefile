# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
INTEROP := tests/interop
LOWEST := .venv-lowest
QUICK := not whole_model and not interop and not sweep
# The tests' tensors are small, so a process for each core beats threads.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses auto --maxprocesses 4

# Without cached bytecode, each import of torch takes several times as long.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test portable sweeps interop finetuning test-all cuda lowest lint fuzz docs site bench snapshots constraints

demo: .venv/installed
	$(BIN)/dl4py demo

test: .venv/installed-dev
	$(PYTEST) -m "$(QUICK)"

# As on systems for which we have no kernels.
portable: .venv/installed-dev
	ATEN_CPU_CAPABILITY=default $(PYTEST) -m "$(QUICK)" $(addprefix tests/,nn train samediff)

sweeps: .venv/installed-dev
	$(PYTEST) -m "sweep and not whole_model"

interop: .venv/installed-dev $(INTEROP)/target/classpath.txt
	$(PYTEST) -m "interop and not whole_model"

finetuning: .venv/installed-dev
	$(BIN)/pytest -q tests/whole_models/test_folder_to_onnx.py

test-all: test portable sweeps interop
	$(BIN)/pytest -q -m whole_model

# The tests of ops, layers, training and files, with every model on the GPU.
cuda: .venv/installed-dev
	$(PYTEST) -p support.on_cuda -m "not whole_model and not interop" \
		$(addprefix tests/,ops nn train samediff formats jobs properties listeners)

# The tests of `make test`, on the oldest dependencies that pyproject.toml allows.
# Packed weights came with opset 29, which that onnx does not know.
lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct --editable . \
		$$(grep -E '^(hypothesis|onnxruntime|pytest)==' constraints.txt)
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest -q -p support.without_references \
		-m "$(QUICK)" \
		-k "not (test_onnx_quantized and packed)"

lint: .venv/installed-dev site
	$(BIN)/ruff check src tests benchmarks examples
	$(BIN)/ruff format --check src tests benchmarks examples
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

site: .venv/installed-dev
	$(BIN)/mkdocs build --strict --quiet

FUZZ_SECONDS ?= 180
fuzz: .venv/installed-dev
	$(INSTALL) atheris
	for parser in arrays normalizers configuration flatbuffers; do \
		$(BIN)/python tests/fuzz.py $$parser -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

docs: .venv/installed
	$(BIN)/python tests/support/manual.py

bench: .venv/installed-bench $(INTEROP)/target/classpath.txt
	$(BIN)/python benchmarks/speed.py --all-peers
	$(BIN)/python benchmarks/speed.py --only architectures held-out
	$(BIN)/python benchmarks/speed.py --only bfloat16
	$(BIN)/python benchmarks/latency.py
	$(BIN)/python benchmarks/imports.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/load_memory.py
	$(BIN)/python benchmarks/load_scaling.py
	$(BIN)/python benchmarks/op_overhead.py
	$(BIN)/python benchmarks/onnx_export.py
	$(BIN)/python benchmarks/image_folder.py
	$(BIN)/python benchmarks/predict.py

snapshots: .venv/installed
	$(BIN)/python tests/support/promises.py

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --all-extras --no-header --no-annotate pyproject.toml -o constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/installed

.venv/installed-bench: .venv/installed-dev
	$(INSTALL) --editable ".[dev,bench]"
	touch $@

$(INTEROP)/target/classpath.txt: $(INTEROP)/pom.xml $(wildcard $(INTEROP)/src/main/java/reference/*.java)
	mvn --quiet --batch-mode --file $< compile dependency:build-classpath -Dmdep.outputFile=target/classpath.txt
	touch $@
