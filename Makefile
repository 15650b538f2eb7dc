PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# Without bytecode, each process of the tests would compile JAX's and PyTorch's sources anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint peers clean

demo: $(VENV)/.installed
	$(BIN)/jaxuq demo --overwrite

# By default files with few tests go last, and those include the slowest.
test: $(VENV)/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PyTorch is only a peer: the tests that compare with it skip where it is absent.
peers: $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile torch==2.13.0

clean:
	rm -rf $(VENV) jaxuq-demo

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxuq needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[dev,ja]'
	touch $@ $(VENV)/.installed
