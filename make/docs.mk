TEST += test-docs

.PHONY: test-docs
test-docs: setup workers python-hosts build-wasm
	$(PYTEST) -n 4 tests/docs
