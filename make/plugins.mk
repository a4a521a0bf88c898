# The verrou store and the Medusa provider. Apart from `make test`, since Medusa installs 700 packages.
TEST_ALL += test-plugins

PLUGINS := examples/plugins

.PHONY: test-plugins

$(PLUGINS)/node_modules/.installed: $(PLUGINS)/package.json
	@echo "Installing verrou and Medusa into $(PLUGINS)"
	cd $(PLUGINS) && npm install --no-package-lock --ignore-scripts --no-audit --no-fund
	ln -sfn ../../.. $(PLUGINS)/node_modules/watchlock
	@touch $@

test-plugins: setup build-node $(PLUGINS)/node_modules/.installed
	$(PYTEST) tests/plugins
