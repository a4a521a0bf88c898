# The packages, optimised and for this machine, in dist/.
PUBLISHED := watchlock-core watchlock-model watchlock-runtime watchlock watchlock-cli

.PHONY: dist dist-wheel dist-sdist dist-npm dist-crates test-dist lint-workflows

dist: dist-wheel dist-sdist dist-npm dist-crates

dist-wheel: venv
	rm -f dist/*.whl
	MATURIN_PEP517_ARGS="--locked --compatibility pypi" $(PYTHON) -m pip wheel --no-build-isolation --no-deps --wheel-dir dist ./bindings-python

dist-sdist: venv
	rm -f dist/*.tar.gz
	$(MATURIN) sdist --manifest-path bindings-python/Cargo.toml --out dist

dist-npm: node_modules/.installed
	mkdir -p dist && rm -f dist/*.tgz
	npm pack --pack-destination dist

# test-dist builds them, so cargo need not.
dist-crates:
	mkdir -p dist && rm -f dist/*.crate target/package/*.crate
	cargo package --locked --no-verify --allow-dirty $(addprefix --package ,$(PUBLISHED))
	cp target/package/*.crate dist

# Apart from `make test`, since each of its routes compiles the project again. The git routes install HEAD.
test-dist: setup dist lint-workflows
	$(PYTEST) tests/dist

lint-workflows:
	tests/production/install-server.sh actionlint actionlint
	.tools/servers/actionlint/bin/actionlint
