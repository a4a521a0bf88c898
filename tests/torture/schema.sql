CREATE TABLE account (balance bigint NOT NULL, fence bigint NOT NULL);
INSERT INTO account VALUES (0, 0);

-- For the checker: every accepted write, in the order in which it held the row.
CREATE TABLE accepted (position serial, token bigint NOT NULL);

-- The token guards both steps: reading shuts out every earlier holder, and writing finds out whether
-- a later one has read. Each gives NULL if refused. `checks` is off only in the run that must fail.
CREATE FUNCTION read_balance(token bigint) RETURNS bigint BEGIN ATOMIC
  UPDATE account SET fence = token WHERE fence <= token OR NOT :checks RETURNING balance;
END;

CREATE FUNCTION write_balance(token bigint, value bigint) RETURNS bigint BEGIN ATOMIC
  WITH written AS (
    UPDATE account SET balance = value WHERE fence = token OR NOT :checks RETURNING balance
  )
  INSERT INTO accepted (token) SELECT write_balance.token FROM written RETURNING token;
END;
