TEST += test-adapters
TEST_ALL += test-adapters-all

.PHONY: test-adapters test-adapters-all next-shop fuzz

# ARGS goes to pytest, as in ARGS="--adapters fastify,tower -k upload".
test-adapters: setup workers python-hosts build-wasm
	$(PYTEST) tests/adapters -n 3 --dist loadfile $(ARGS)

# Next.js runs on a Node whose `Request.clone` can lose a body, as do the tests of the fetch adapter.
NODE_22 := $(CURDIR)/.tools/node-22
NEXT_SHOP := .tools/next-shop

test-adapters-all: setup workers python-hosts build-wasm next-shop
	$(NODE_22)/bin/node --test bindings-node/test/http.test.mjs
	$(PYTEST) tests/adapters -n 3 --dist loadfile --adapters all $(ARGS)

$(NODE_22)/bin/node:
	micromamba create --yes --quiet --prefix $(NODE_22) --override-channels -c conda-forge nodejs=22.17.1

$(NEXT_SHOP)/package.json: tests/adapters/shops/next/package.json
	mkdir -p $(@D) && cp $< $@
	cd $(@D) && npm install --ignore-scripts --no-audit --no-fund || { rm -f $(CURDIR)/$@; exit 1; }

# The package is copied, since Next.js would bundle one that is linked.
next-shop: build-node $(NODE_22)/bin/node $(NEXT_SHOP)/package.json
	cp -R tests/adapters/shops/next/app tests/adapters/shops/next/*.mjs tests/adapters/shops/orders.mjs $(NEXT_SHOP)
	rm -rf $(NEXT_SHOP)/node_modules/watchlock && mkdir -p $(NEXT_SHOP)/node_modules/watchlock/bindings-node
	cp package.json $(NEXT_SHOP)/node_modules/watchlock
	cp -R bindings-node/dist bindings-node/addons $(NEXT_SHOP)/node_modules/watchlock/bindings-node
	cd $(NEXT_SHOP) && NEXT_TELEMETRY_DISABLED=1 WATCHLOCK_URL=memory:// LEASE_MS=1000 \
		$(NODE_22)/bin/node node_modules/next/dist/bin/next build

# The tests of the request parsers, with many more random inputs.
fuzz:
	FUZZ_ROUNDS=$(or $(ROUNDS),1000000) cargo test --locked --profile simulation --package watchlock-core \
		--features idempotency --test idempotency fuzz

BENCH_HTTP := .tools/bench-http

.PHONY: bench-http bench-http-setup

bench-http: bench-http-setup
	PYTHONPATH=tests:bench $(BENCH_HTTP)/venv/bin/python bench/http/run.py $(BENCH_ARGS)

# The packages are measured as users get them.
bench-http-setup: redis dist-wheel dist-npm
	cargo build --locked --release --package watchlock-bench --features http --bin watchlock-bench-http
	python3 -m venv $(BENCH_HTTP)/venv
	$(BENCH_HTTP)/venv/bin/pip install --quiet -r bench/http/requirements.txt
	$(BENCH_HTTP)/venv/bin/pip install --quiet --force-reinstall --no-deps dist/*.whl
	cp bench/http/package.json bench/http/server.mjs $(BENCH_HTTP)
	cd $(BENCH_HTTP) && npm install --no-save --no-audit --no-fund $(CURDIR)/dist/watchlock-*.tgz
