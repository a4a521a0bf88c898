BUILD += build-python
TEST += test-python
LINT += lint-python

.PHONY: build-python test-python lint-python python-hosts

# Only a wheel needs build_backend.py. Here the command is the one that build-rust builds.
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING := 1
build-python: venv
	VIRTUAL_ENV=$(VENV) $(MATURIN) develop --locked --quiet --manifest-path bindings-python/Cargo.toml
	@ln -sf ../../target/debug/watchlock $(VENV)/bin/watchlock

# The frameworks and servers that the Python tests and examples run under.
python-hosts: $(VENV)/.python-hosts
$(VENV)/.python-hosts: bindings-python/requirements-test.txt $(VENV)/.installed
	@echo "Installing $< into .venv"
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

test-python: setup python-hosts build-python
	$(PYTEST) -n 4 bindings-python/tests

lint-python: python-hosts
	$(PYTHON) -m mypy --config-file bindings-python/pyproject.toml bindings-python/python/watchlock examples/python

# The Python tests and the conformance suite on a free-threaded build, from conda-forge, with the module in a wheel.
TEST_ALL += test-free-threaded
FREE_THREADED := .tools/servers/python-free-threaded

.PHONY: build-free-threaded test-free-threaded

$(FREE_THREADED)/.installed: requirements-dev.txt bindings-python/requirements-test.txt
	tests/production/install-server.sh $(notdir $(FREE_THREADED)) python-freethreading=3.14 pip
	$(FREE_THREADED)/bin/python -m pip install --quiet --disable-pip-version-check $(addprefix -r ,$^)
	@touch $@

build-free-threaded: venv $(FREE_THREADED)/.installed
	rm -rf target/free-threaded
	$(MATURIN) build --locked --quiet -i $(FREE_THREADED)/bin/python -m bindings-python/Cargo.toml --out target/free-threaded
	$(FREE_THREADED)/bin/python -m pip install --quiet --disable-pip-version-check --force-reinstall target/free-threaded/*.whl

# PYTHON_GIL keeps the GIL off when a test imports a framework that would turn it on. This build's allocator
# would reserve a gigabyte at the start, which a test with a memory cap counts.
test-free-threaded: setup workers build-wasm build-free-threaded
	$(FREE_THREADED)/bin/python -c "import sys, watchlock.aio; sys.exit(sys._is_gil_enabled())"
	PYTHON_GIL=0 MIMALLOC_ARENA_RESERVE=0 $(FREE_THREADED)/bin/python -m pytest -n 4 bindings-python/tests
	PYTHON_GIL=0 $(FREE_THREADED)/bin/python -m pytest -n $(JOBS) tests/conformance --bindings python,asyncio
