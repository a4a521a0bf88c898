TEST += test-docs

.PHONY: test-docs
test-docs: setup workers python-hosts
	$(PYTEST) -n 4 tests/docs
