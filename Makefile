PYTHON ?= python3
VENV ?= .venv
DIST ?= dist
BIN = $(VENV)/bin

.PHONY: demo test test-faults test-spark35 lint stub benchmark dist java

demo: java $(VENV)/.core
	$(BIN)/binmetrics demo

test: java $(VENV)/.test
	$(BIN)/pytest

test-faults: java $(VENV)/.test
	$(BIN)/pytest -m "" tests/store/test_faults.py

test-spark35: java $(VENV)-spark35/.test
	$(VENV)-spark35/bin/pytest -p no:cacheprovider tests/pipeline/test_evaluate.py tests/pipeline/test_second_scans.py

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

stub: $(VENV)/.lint
	$(BIN)/python -c "from binmetrics_spark import api, signatures; \
	print(signatures.stub(api.evaluate, api.compare, api.monitor))" > binmetrics_spark/__init__.pyi
	$(BIN)/ruff format --quiet binmetrics_spark/__init__.pyi

benchmark: java $(VENV)/.benchmark
	$(BIN)/python -m benchmarks $(CASES)

# Executors can import from a zip, and not from a wheel.
dist:
	mkdir -p "$(DIST)/jobs"
	cp jobs/*.py "$(DIST)/jobs"
	$(PYTHON) -m zipfile --create "$(DIST)/binmetrics_spark.zip" binmetrics_spark

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version >/dev/null 2>&1 || { echo "Spark needs Java 17 or later. \
	Install it with 'apt install default-jre-headless' or 'brew install openjdk@17'" >&2; exit 2; }

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmark: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

$(VENV)-spark35/.test: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable . "pyspark==3.5.*" pytest chispa scikit-learn
	touch $@
