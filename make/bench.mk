BENCH := .tools/bench

.PHONY: bench bench-locks bench-setup

bench: bench-locks bench-http

bench-locks: bench-setup
	PYTHONPATH=tests $(BENCH)/venv/bin/python bench/run.py $(BENCH_ARGS)

# The packages are measured as users get them.
bench-setup: redis dist-wheel dist-npm $(BENCH)/venv/.installed $(BENCH)/java/Bench.class
	cargo build --locked --release --package watchlock-bench --features peers
	cargo build --locked --release --package watchlock-cli
	$(BENCH)/venv/bin/pip install --quiet --force-reinstall --no-deps dist/*.whl
	mkdir -p $(BENCH)/node && cp bench/node/* $(BENCH)/node
	cd $(BENCH)/node && npm install --no-save --legacy-peer-deps --no-audit --no-fund $(CURDIR)/dist/watchlock-*.tgz

$(BENCH)/venv/.installed: bench/requirements.txt
	@echo "Installing $< into $(BENCH)/venv"
	python3 -m venv $(BENCH)/venv
	$(BENCH)/venv/bin/pip install --quiet -r $<
	@touch $@

$(BENCH)/java/Bench.class: bench/java/Bench.java tests/redisson/pom.xml
	@echo "Fetching Redisson into $(BENCH)/java"
	mvn --quiet --batch-mode --file tests/redisson/pom.xml dependency:copy-dependencies \
		-DoutputDirectory=$(CURDIR)/$(BENCH)/java/jars
	javac -cp '$(BENCH)/java/jars/*' -d $(BENCH)/java $<
