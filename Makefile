PYTHON ?= python3
BIN := .venv/bin
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 3

# The tests start hundreds of processes, which would each compile their imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo kernels test test-slow lint bench

demo: .venv/.has-core
	$(BIN)/streamrasch demo

# Once, or each test process would do it.
kernels: .venv/.has-test
	$(BIN)/python deploy/compile-kernels.py

test: kernels
	$(PYTEST) --dist loadfile

# A few files hold most of these, so they are shared out test by test. What the page does on Kafka rests on
# the daemon more than on the browser, so one browser is enough for that.
test-slow: kernels
	$(PYTEST) --dist worksteal -m slow -k 'not (firefox and on_kafka)' --durations 10

lint: .venv/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.has-test .venv/.has-bench
	$(BIN)/pytest -s tests/engine/test_verdicts.py
	$(BIN)/python -m bench

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	touch $@
