TEST += test-docs

.PHONY: test-docs
# Each of the TypeScript and Rust groups is compiled once, by the process that runs it.
test-docs: setup workers python-hosts build-wasm
	$(PYTEST) -n 4 --dist loadgroup tests/docs $(ARGS)
