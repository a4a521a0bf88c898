# The last release, whose clients have to work beside this checkout's, and the first, whose data has to open.
LAST_RELEASE := a262eb3
FIRST_RELEASE := aa17bd7
RELEASED := .tools/released

TEST_ALL += test-upgrade

.PHONY: test-upgrade

# Apart from `make test`, since it compiles those commits, which a shallow clone lacks. ARGS goes to pytest.
test-upgrade: setup build-rust $(RELEASED)/$(LAST_RELEASE)/.built $(RELEASED)/$(FIRST_RELEASE)/.built
	$(PYTEST) tests/upgrade -n 4 $(ARGS)

$(RELEASED)/$(LAST_RELEASE)/.built: PACKAGES := watchlock-worker watchlock-shop
# Its HTTP records are written by its ASGI middleware.
$(RELEASED)/$(FIRST_RELEASE)/.built: PACKAGES := watchlock-worker watchlock-python

$(RELEASED)/%/.built:
	mkdir -p $(@D)
	git archive --output $(@D)/source.tar $*
	cd $(@D) && tar -xf source.tar && cargo build --locked --target-dir target $(addprefix --package=,$(PACKAGES))
	@touch $@
