DO $$ BEGIN
CREATE TABLE IF NOT EXISTS watchlock_fence (
  digest varchar(64) PRIMARY KEY,
  name varchar(255) NOT NULL,
  token bigint NOT NULL
);
-- Another process is making the table at this moment.
EXCEPTION WHEN unique_violation OR duplicate_table OR duplicate_object THEN NULL;
END $$;
