TEST += test-cli

.PHONY: test-cli
test-cli: setup build-rust
	$(PYTEST) -n 4 cli/tests
