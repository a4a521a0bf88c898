BUILD += build-rust
TEST += test-rust test-core-is-pure test-harness
LINT += lint-rust lint-scripts

# The bindings are built and tested through their own languages' tools.
CRATES := --workspace $(addprefix --exclude watchlock-,python node wasm wasm-http js-bridge)

.PHONY: build-rust test-rust test-core-is-pure test-harness lint-rust lint-scripts

build-rust:
	cargo build --locked $(CRATES) $(CARGO_ARGS)

test-rust: redis
	cargo test --locked $(CRATES)

test-core-is-pure:
	scripts/check-core-is-pure.sh

test-harness: setup
	$(PYTEST) tests/harness

lint-rust:
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- -D warnings

lint-scripts: venv
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
