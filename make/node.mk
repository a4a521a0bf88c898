BUILD += build-node build-wasm
TEST += test-node test-wasm
LINT += lint-node

NODE_BIN := node_modules/.bin
BUILD_JS := node bindings-node/scripts/build.mjs --dev
# Without scripts, since this package's own would make a release build.
NPM_CI := npm ci --ignore-scripts --no-audit --no-fund
RUNTIMES := tests/wasm/runtimes

.PHONY: build-js build-node build-wasm wasm-size test-node test-wasm lint-node

node_modules/.installed: package-lock.json
	$(NPM_CI)
	@touch $@

$(RUNTIMES)/node_modules/.installed: $(RUNTIMES)/package-lock.json
	@echo "Installing Deno, Bun and workerd into $(RUNTIMES)"
	cd $(RUNTIMES) && $(NPM_CI)
	@touch $@

build-js: node_modules/.installed
	$(BUILD_JS) js

build-node: build-js
	$(BUILD_JS) native

build-wasm: build-js
	$(BUILD_JS) wasm

wasm-size: build-wasm
	node bindings-node/scripts/wasm-report.mjs

test-node: redis build-node build-wasm
	node --test --test-concurrency=3 --test-timeout=180000 bindings-node/test/*.test.mjs

test-wasm: setup build-python wasm-size $(RUNTIMES)/node_modules/.installed
	$(PYTEST) -n 4 tests/wasm

lint-node: node_modules/.installed
	$(NODE_BIN)/tsc --project bindings-node --noEmit
	$(NODE_BIN)/eslint --max-warnings 0 .
	$(NODE_BIN)/prettier --check bindings-node examples/node examples/plugins tests/adapters/shops/*.mjs tests/adapters/shops/next tests/sql/node/*.mjs tests/wasm/programs eslint.config.mjs
