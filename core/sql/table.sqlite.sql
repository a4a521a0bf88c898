CREATE TABLE IF NOT EXISTS watchlock_fence (
  digest text NOT NULL PRIMARY KEY,
  name text NOT NULL,
  token integer NOT NULL
);
