TEST_ALL += test-sql test-payments

MYSQL := $(CURDIR)/.tools/servers/mysql
SQL_NODE := tests/sql/node
# Nothing else compiles sqlx.
WITH_SQLX := --package watchlock-sql-tests --package watchlock-examples --features watchlock-sql-tests/sqlx,payments

.PHONY: postgres databases build-sqlx lint-sqlx test-sql test-payments

postgres:
	tests/torture/install-postgres.sh

databases: postgres
	tests/production/install-server.sh mysql mysql-server mysql-devel

# mysqlclient has no wheels, so it is compiled against the server's own library.
$(VENV)/.sql-drivers: tests/sql/requirements.txt $(VENV)/.python-hosts | databases
	@echo "Installing $< into .venv"
	MYSQLCLIENT_CFLAGS="-I$(MYSQL)/include -I$(MYSQL)/include/mysql" \
	MYSQLCLIENT_LDFLAGS="-L$(MYSQL)/lib -Wl,-rpath,$(MYSQL)/lib -lmysqlclient" \
		$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-cache-dir -r $<
	@touch $@

$(SQL_NODE)/node_modules/.installed: $(SQL_NODE)/package-lock.json
	cd $(SQL_NODE) && $(NPM_CI)
	@touch $@

build-sqlx:
	cargo build --locked $(WITH_SQLX) $(CARGO_ARGS)

lint-sqlx:
	cargo clippy --locked $(WITH_SQLX) --package watchlock -- -D warnings

# Fencing, with every driver and on real servers. ARGS goes to pytest.
test-sql: setup databases build-rust build-python build-node build-sqlx lint-sqlx $(VENV)/.sql-drivers \
		$(SQL_NODE)/node_modules/.installed
	$(PYTEST) tests/sql $(ARGS)

# The payment examples: one fault at a time, and then 1,000 payments with all of them at once.
test-payments: setup postgres python-hosts build-python build-node build-sqlx
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r tests/payments/requirements.txt
	$(PYTEST) tests/payments --capture=no $(ARGS)
