TEST += test-docs

RUNNERS := bindings-node/test/runners

$(RUNNERS)/node_modules/.installed: $(RUNNERS)/package-lock.json
	@echo "Installing jest and vitest into $(RUNNERS)"
	cd $(RUNNERS) && $(NPM_CI)
	@touch $@

.PHONY: test-docs
# Each of the TypeScript and Rust groups is compiled once, by the process that runs it.
test-docs: setup workers python-hosts build-wasm $(RUNNERS)/node_modules/.installed
	$(PYTEST) -n 4 --dist loadgroup tests/docs $(ARGS)
