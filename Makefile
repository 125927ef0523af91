PYTHON ?= python3
VENV ?= .venv
DIST ?= dist
BIN = $(VENV)/bin
INSTALL ?= $(BIN)/pip install
QUICK = "not (spark or slow or simulation or exhaustive or firefox or servers)"
FORMULAS = tests/counts tests/metrics tests/tables tests/drift tests/features tests/heads tests/logs

.PHONY: demo test test-local test-spark test-clusters test-simulations test-faults test-spark35 test-firefox
.PHONY: test-slow test-formulas test-jobs test-install test-storage lint generate benchmark dist java chromium

demo: $(VENV)/.core
	$(BIN)/binmetrics demo

# Side by side, because Spark's tests leave a core idle much of the time.
# Under `make -j`, the caller's limit on jobs holds.
test: java chromium $(VENV)/.test
	@$(MAKE) --no-print-directory $(if $(findstring jobserver,$(MAKEFLAGS)),,-j2) test-jobs test-spark test-formulas

test-local: test-formulas test-jobs

# In two parts, so that the shorter can follow Spark's tests on their core.
test-formulas: $(VENV)/.test
	$(BIN)/pytest -q -m $(QUICK) $(FORMULAS)

test-jobs: $(VENV)/.test
	$(BIN)/pytest -q -m $(QUICK) $(addprefix --ignore=,$(FORMULAS))

test-spark: java $(VENV)/.test
	$(BIN)/pytest -q -m "spark and not (cluster or slow or simulation or exhaustive or servers)"

test-slow: java $(VENV)/.test
	$(BIN)/pytest -q -m "slow and not (cluster or simulation or exhaustive or servers)"

test-clusters: java $(VENV)/.test
	$(BIN)/pytest -m "cluster and not exhaustive"

test-storage: java $(VENV)/.test $(VENV)/seaweedfs $(VENV)/azurite
	PATH="$(abspath $(VENV))/seaweedfs/bin:$(abspath $(VENV))/azurite/node_modules/.bin:$$PATH" $(BIN)/pytest -m servers

test-install: java $(VENV)/.test
	$(BIN)/pytest -m exhaustive tests/test_install.py

test-simulations: java $(VENV)/.test
	$(BIN)/pytest -m simulation

test-faults: java $(VENV)/.test
	$(BIN)/pytest -m "" tests/store/test_faults.py tests/store/test_history_machine.py tests/formats/test_nights.py

test-firefox: $(VENV)/.firefox
	@.ci/system-packages firefox-esr
	$(BIN)/pytest -m firefox tests/report

test-spark35: java $(VENV)-spark35/.test
	$(VENV)-spark35/bin/pytest -p no:cacheprovider -m spark tests/engine tests/pipeline tests/diagnosis \
		tests/test_ml.py::test_a_cross_validator_picks_the_same_model_and_is_saved_with_it

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

generate: $(VENV)/.lint
	$(BIN)/python docs/generate.py
	$(BIN)/python -c "from binmetrics_spark import api, signatures; \
	print(signatures.stub(api.evaluate, api.compare, api.monitor, api.diagnose))" > binmetrics_spark/__init__.pyi
	$(BIN)/ruff format --quiet binmetrics_spark/__init__.pyi

benchmark: java $(VENV)/.benchmark
	$(BIN)/python -m benchmarks $(CASES)

# Executors can import from a zip, and not from a wheel.
dist:
	mkdir -p "$(DIST)/jobs"
	cp jobs/*.py "$(DIST)/jobs"
	$(PYTHON) -m zipfile --create "$(DIST)/binmetrics_spark.zip" binmetrics_spark

java:
	@.ci/system-packages java

chromium:
	@.ci/system-packages chromium || true

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.benchmark $(VENV)/.firefox: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(INSTALL) --quiet --editable ".[$*]"
	touch $@

$(BIN)/uv: | $(BIN)/python
	$(BIN)/pip install --quiet uv

$(VENV)/seaweedfs: | $(BIN)/python
	micromamba create --yes --quiet --prefix "$(abspath $@)" --channel conda-forge seaweedfs

$(VENV)/azurite: | $(BIN)/python
	npm install --silent --prefix $@ azurite

$(VENV)-spark35/.test: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable . "pyspark==3.5.*" pytest chispa scikit-learn
	touch $@
