TEST += test-cli

.PHONY: test-cli
test-cli: setup build-rust build-python build-node
	$(PYTEST) -n 4 cli/tests
