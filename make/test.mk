BUILD += build-rust
TEST += test-rust test-core-is-pure test-harness
LINT += lint-rust lint-scripts

.PHONY: build-rust test-rust test-core-is-pure test-harness lint-rust lint-scripts

build-rust:
	cargo build --locked

test-rust: redis
	cargo test --locked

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
