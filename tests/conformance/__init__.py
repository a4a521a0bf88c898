"""One suite of behaviour tests, run against every binding through its worker."""
