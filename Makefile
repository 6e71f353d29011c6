PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP_INSTALL ?= $(BIN)/pip install

.PHONY: demo test test-fast lint docs peers

demo: .venv/installed
	$(BIN)/slidekin demo

# Two test processes share the cores, so their libraries' threads must not spin.
test: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

test-fast:
	$(MAKE) test ARGS='--fast -m "not (slow or network or browser)" $(ARGS)'

lint: .venv/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python scripts/check_vocabulary.py
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# The site must load nothing from another host, so only <a> elements may have an absolute URL.
docs: .venv/installed-dev
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs
	! grep -rEo --include='*.html' --include='*.css' \
		'(<(script|link|img|iframe)[^>]*(src|href)=|url\(|@import )["'\'']?(https?:)?//[^"]*' build/docs

# The libraries that the benchmarks compare with. Those with conflicting pins get an environment each.
peers: .venv/installed-dev .peers/lazyslide .peers/tiatoolbox .peers/neurons
	$(PIP_INSTALL) -q -e '.[bench]'

PEER_neurons := navis navis-fastcore neurom

.peers/%:
	$(PYTHON) -m venv $@
	$@/bin/pip install -q --prefer-binary $(or $(PEER_$*),$*)

$(BIN)/python:
	@$(PYTHON) --version || { echo "Install $(PYTHON), as README.md describes, or set PYTHON." >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(PIP_INSTALL) -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(PIP_INSTALL) -q -e '.[dev]'
	touch $@ .venv/installed

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --silent --ignore-scripts
