-- Format version 1. docs/reference/history.md describes it.

CREATE TABLE store (
  id INTEGER NOT NULL,
  -- The highest sequence number ever given.
  latest INTEGER NOT NULL,
  has_in_force INTEGER NOT NULL
);

-- What several records of one hour have in common, such as a flow's two ends.
CREATE TABLE series (
  id INTEGER PRIMARY KEY,
  hour INTEGER NOT NULL,
  kind INTEGER NOT NULL,
  checksum INTEGER NOT NULL,
  -- Zero for none.
  owner INTEGER NOT NULL,
  shared BLOB NOT NULL
);
CREATE INDEX series_by_hour ON series (hour, kind, checksum);

CREATE TABLE records (
  sequence INTEGER PRIMARY KEY,
  series INTEGER NOT NULL,
  -- Within the hour, and within the minute.
  minute INTEGER NOT NULL,
  nanos INTEGER NOT NULL,
  -- The record opened its series.
  opens INTEGER NOT NULL,
  own BLOB NOT NULL
);
CREATE INDEX records_by_series ON records (series, minute);

-- The names in each hour's series, and by a name's checksum the series that have it.
CREATE TABLE names (hour INTEGER, name TEXT, PRIMARY KEY (hour, name)) WITHOUT ROWID;
CREATE TABLE mentions (hour INTEGER, checksum INTEGER, series INTEGER, PRIMARY KEY (hour, checksum, series)) WITHOUT ROWID;

CREATE TABLE kinds (
  kind INTEGER PRIMARY KEY,
  bytes INTEGER NOT NULL,
  -- Records that tell of the time before this have expired.
  horizon INTEGER NOT NULL
);

CREATE TABLE owners (
  id INTEGER PRIMARY KEY,
  namespace TEXT NOT NULL,
  family TEXT NOT NULL,
  name TEXT NOT NULL,
  bytes INTEGER NOT NULL,
  UNIQUE (namespace, family, name)
);

-- What owners lost for being over their share.
CREATE TABLE losses (owner TEXT PRIMARY KEY, since INTEGER NOT NULL, until INTEGER NOT NULL) WITHOUT ROWID;

CREATE TABLE drafts (records BLOB NOT NULL);
INSERT INTO drafts VALUES (x'');

CREATE TABLE in_force (name TEXT PRIMARY KEY, object BLOB NOT NULL);
