PYTHON ?= python3
BIN := .venv/bin
EXAMPLE := sample_data/fraud_simulated.csv --title "Card fraud model (simulated data)" --subject transaction \
	--event fraud --by channel --date date --score old_model --score score --cost-miss 200 --cost-false-alarm 10 \
	--currency '$$'

.PHONY: demo test quick lowest spark servers snapshots example bench

demo: .venv/installed
	$(BIN)/reportgen build $(EXAMPLE) -o fraud-report.html

test: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadgroup

# Everything but the tests marked slow, in about a minute.
quick: .venv/dev-installed
	$(BIN)/pytest -q -n 2 --dist loadgroup -m "not slow and not spark"

# A quick set of tests on the lowest version of each dependency that pyproject.toml allows.
lowest: .lowest/installed
	.lowest/bin/pytest -q -n 2 -m "not slow and not spark" --ignore tests/renderers/test_browser.py -o filterwarnings= --disable-warnings \
		tests/ingestion tests/aggregation tests/history tests/document tests/renderers tests/delivery/test_chat.py

# After this, `make test` runs the Spark tests too. They need Java 17 or newer.
spark: .venv/dev-installed
	$(BIN)/pip install --quiet -c constraints.txt pyspark

# The same for the tests against Postgres and S3. .ci/run lists the programs that they and the others need.
servers: .venv/dev-installed
	$(BIN)/pip install --quiet -c constraints.txt 'psycopg[binary]' 'moto[s3]' flask flask-cors

snapshots: .venv/dev-installed
	UPDATE_SNAPSHOTS=1 $(BIN)/pytest tests/document tests/test_golden.py tests/test_docs.py -k "snapshot or golden_file or reference"

example: .venv/dev-installed
	SOURCE_DATE_EPOCH=1782864000 $(BIN)/reportgen build $(EXAMPLE) -o docs/example-report.html
	chromium --headless --hide-scrollbars --disable-background-networking $(if $(filter 0,$(shell id -u)),--no-sandbox) \
		--window-size=1000,900 --screenshot=docs/report.png docs/example-report.html

bench: .venv/dev-installed .bench/evidently
	$(BIN)/python benchmarks/versus.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

.lowest/installed: pyproject.toml Makefile
	$(PYTHON) -m venv --clear .lowest
	sed -n '/^dependencies/,/^]/s/ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml > .lowest/pins.txt
	.lowest/bin/pip install --quiet --no-compile --only-binary numpy,pandas,pyarrow,scipy -r .lowest/pins.txt -e . \
		hypothesis markdown-it-py openpyxl polars pypdf pytest pytest-xdist scikit-learn sqlalchemy trustme
	touch $@

# Evidently needs an older pandas, so it gets an environment of its own.
.bench/evidently:
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet evidently==0.7.23 'pandas<3.1'
