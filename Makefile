# Each file in make/ owns one area and appends its targets to BUILD, TEST, TEST_ALL and LINT.

VENV := $(CURDIR)/.venv
PYTHON := $(VENV)/bin/python
PYTEST := $(PYTHON) -m pytest
# macOS has make 3.81, which looks for a program on the PATH that it was started with.
MATURIN := $(VENV)/bin/maturin
export PATH := $(VENV)/bin:$(PATH)

# The server binary that tests and examples start. Name another to test against it.
export REDIS_SERVER ?= $(CURDIR)/.tools/bin/redis-server

BUILD :=
TEST :=
# What is too slow, or installs too much, for `make test`.
TEST_ALL :=
LINT :=

.DEFAULT_GOAL := build
.NOTPARALLEL:

# Some versions of make do not sort a wildcard.
include $(sort $(wildcard make/*.mk))

.PHONY: build test test-all lint setup venv redis
build: $(BUILD)
test: setup build $(TEST)
test-all: test $(TEST_ALL)
lint: venv $(LINT)
setup: venv redis

venv: $(VENV)/.installed
$(VENV)/.installed: requirements-dev.txt
	scripts/install-venv.sh
	@touch $@

redis:
	@command -v "$(REDIS_SERVER)" >/dev/null || scripts/install-redis.sh
