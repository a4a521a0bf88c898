CREATE TABLE account (id text PRIMARY KEY, balance bigint NOT NULL);
CREATE TABLE booking (charge text PRIMARY KEY, balance bigint NOT NULL);
INSERT INTO account VALUES ('ada', 0);
