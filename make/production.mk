TEST += test-production test-primitives-on-topologies
TEST_ALL += test-slow-faults

REDISSON := .tools/redisson
REDLOCK := tests/production/redlock
# For `make test-servers`: each name, and the conda-forge package that provides it.
SERVERS ?= redis-6.2 redis-7 redis-8 valkey
package-redis-6.2 := redis-server=6.2
package-redis-7 := redis-server=7
package-redis-8 := redis-server=8
package-valkey := valkey-server

HAS_JDK := $(shell javac -version >/dev/null 2>&1 && command -v mvn)
TOPOLOGIES := Cluster Sentinel
# The part of the conformance suite that takes every primitive through its whole life.
ESSENTIALS := $(patsubst %,tests/conformance/test_%.py,every_primitive lock_all once rw_lock semaphore)

.PHONY: test-production test-slow-faults test-primitives-on-topologies test-topologies test-servers test-failovers test-forgetting redisson torture

# ARGS goes to pytest. The two minute-long runs come first, so that the rest runs beside them.
test-production: setup workers build-wasm python-hosts redisson $(REDLOCK)/node_modules/.installed
ifdef HAS_JDK
	$(PYTEST) tests/redisson tests/production tests/torture -n 8 --dist loadgroup $(ARGS)
else
	$(PYTEST) tests/production tests/torture -n 6 $(ARGS)
	@echo "LEFT OUT: the tests against Redisson (tests/redisson), since javac or mvn is missing."
endif

# `make test` has 3 of these. Each gets servers of its own, and `SIDE_BY_SIDE` run at once.
test-failovers: setup workers build-wasm
	FAILOVERS=$(or $(FAILOVERS),100) $(PYTEST) tests/production/test_failover_under_load.py -k no_grant_is_lost -n $(or $(SIDE_BY_SIDE),3) $(ARGS)

# One at a time, since one of them measures the CPU that Redis needs.
test-slow-faults: setup workers
	$(PYTEST) tests/production/slow.py $(ARGS)

# `make test` has one of each.
test-forgetting: setup workers build-wasm
	RESTARTS=100 FAILOVERS=30 $(PYTEST) tests/production/test_forgetting.py -n 3 -rP -k "empty_restarts or sentinel" $(ARGS)

on-each-topology = for topology in $(TOPOLOGIES); do \
	$(PYTEST) $(1) -n 8 --dist worksteal --backends redis --topology production.topologies:$$topology || exit; done

# One binding is enough here, since the native ones share their transport.
test-primitives-on-topologies: setup workers
	$(call on-each-topology,$(ESSENTIALS) --bindings rust)

# The wasm build has its host's client for a transport, and tests/wasm for these topologies.
NATIVE := rust,node,python,asyncio
test-topologies: setup workers
	$(call on-each-topology,tests/conformance --bindings $(NATIVE) $(ARGS))

test-servers: $(addprefix test-server-,$(SERVERS))

test-server-%: venv workers python-hosts build-wasm $(REDLOCK)/node_modules/.installed
	tests/production/install-server.sh $* $(package-$*)
	REDIS_SERVER=$(CURDIR)/.tools/servers/$*/bin/redis-server $(PYTEST) tests/conformance -n $(JOBS) --dist worksteal --backends redis $(ARGS)
	REDIS_SERVER=$(CURDIR)/.tools/servers/$*/bin/redis-server $(PYTEST) tests/production -n 6

redisson: $(if $(HAS_JDK),$(REDISSON)/Worker.class)

$(REDISSON)/lib: tests/redisson/pom.xml
	@echo "Fetching Redisson from Maven Central into $@"
	rm -rf $@
	mvn --quiet --batch-mode --file $< -DoutputDirectory=$(CURDIR)/$@ \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies

$(REDISSON)/Worker.class: tests/redisson/Worker.java $(REDISSON)/lib
	javac -Xlint:all,-path,-processing,-classfile -Werror -proc:none -cp '$(REDISSON)/lib/*' -d $(REDISSON) $<

$(REDLOCK)/node_modules/.installed: $(REDLOCK)/package-lock.json
	npm ci --prefix $(REDLOCK) --ignore-scripts --no-audit --no-fund
	@touch $@

# ARGS goes to tests/torture, as in ARGS="--seconds 60 --topologies cluster".
torture: setup workers
	tests/torture/install-postgres.sh
	PYTHONPATH=tests $(PYTHON) -m torture $(ARGS)

.PHONY: test-nutcracker

# It needs Debian's package nutcracker, so it is apart from `make test`.
test-nutcracker: setup workers
	$(PYTEST) tests/production/nutcracker.py
