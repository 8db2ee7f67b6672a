PYTHON ?= python3
BIN := .venv/bin
UV := .tools/bin/uv
LOCKS := requirements-dev.txt $(patsubst %,node/locks/%.txt,cu13 reasoning maths games openenv 4bit)

.PHONY: demo test bench lint locks monitoring wheel

demo: .venv/ready
	$(BIN)/python scripts/demo.py

test: .venv/ready
	$(BIN)/pytest -n 4 --maxschedchunk 1 $(ARGS)

bench: .venv/ready
	HF_HUB_DISABLE_TELEMETRY=1 $(BIN)/python benchmarks/$(or $(B),train).py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/$(BIN):$$PATH" ansible-lint --offline --strict playbooks

locks: $(UV)
	.tools/bin/python scripts/lock.py $(ARGS)

monitoring: .venv/ready
	$(BIN)/python scripts/monitoring.py

wheel: $(UV)
	$(UV) build --wheel

$(UV): node/locks/uv.txt
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --require-hashes -r $<
	touch $@

.venv/ready: $(UV) $(LOCKS) pyproject.toml
	$(UV) venv --quiet --allow-existing --python .tools/bin/python .venv
	$(UV) pip sync --quiet --python .venv --compile-bytecode --require-hashes $(LOCKS)
	$(UV) pip install --quiet --python .venv --no-deps --editable .
	touch $@
