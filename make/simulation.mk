TEST += test-simulation
# test-rust has the same tests, with the features of the whole workspace.
TEST_ALL += test-memory

SEEDS ?= 1000000
FIRST ?= 0
SIMULATION := cargo run --locked --quiet --profile simulation -p watchlock-simulation --

.PHONY: build-simulation test-simulation test-memory simulate replay simulate-bugs

build-simulation:
	cargo build --locked --quiet --profile simulation -p watchlock-simulation

test-simulation: venv
	$(SIMULATION) 2000
	$(PYTHON) tests/simulation/classic_bugs.py --check

test-memory:
	cargo test --locked -p watchlock --features memory --test memory --test sharing

simulate:
	$(SIMULATION) $(WORLD) $(SEEDS) $(FIRST)

replay:
	$(SIMULATION) $(WORLD) replay $(SEED)

simulate-bugs: venv
	$(PYTHON) tests/simulation/classic_bugs.py
