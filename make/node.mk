BUILD += build-node build-wasm
LINT += lint-node

NODE_BIN := node_modules/.bin
BUILD_JS := node bindings-node/scripts/build.mjs --dev

.PHONY: build-node build-wasm lint-node

# Without its scripts, since this package's own would make a release build.
node_modules/.installed: package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

build-node: node_modules/.installed
	$(BUILD_JS) js native

build-wasm: node_modules/.installed
	$(BUILD_JS) js wasm

lint-node: node_modules/.installed
	$(NODE_BIN)/tsc --project bindings-node --noEmit
	$(NODE_BIN)/eslint --max-warnings 0 .
	$(NODE_BIN)/prettier --check bindings-node eslint.config.mjs
