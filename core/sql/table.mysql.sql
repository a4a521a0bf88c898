CREATE TABLE IF NOT EXISTS watchlock_fence (
  digest varchar(64) PRIMARY KEY,
  name varchar(255) NOT NULL,
  token bigint NOT NULL,
  version bigint NOT NULL DEFAULT 0
) ENGINE = InnoDB;
