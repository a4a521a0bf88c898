TEST += test-conformance-sample test-demo
TEST_ALL += test-conformance
LINT += lint-demo

# These tests mostly sleep, so many more run at once than there are cores.
JOBS ?= 10

.PHONY: workers test-conformance test-conformance-sample demo test-demo lint-demo

workers: build-rust build-python build-node

# ARGS goes to pytest, as in ARGS="--bindings rust,node -k renewal".
test-conformance: setup workers build-wasm
	$(PYTEST) tests/conformance -n $(JOBS) --dist worksteal $(ARGS)

test-conformance-sample: setup workers build-wasm
	$(PYTEST) tests/conformance -n $(JOBS) --dist worksteal --sample 2

demo: setup workers
	@$(PYTHON) examples/demo/demo.py

# The demo fails if the story does not come out as it is told.
test-demo: demo

lint-demo: build-python
	$(PYTHON) -m mypy --strict examples/demo
