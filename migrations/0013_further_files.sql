-- Images that a row names beside its own, such as a depth map. Only a user's method shows them.
ALTER TABLE _samples ADD COLUMN files STRUCT(name VARCHAR, path VARCHAR, sha256 VARCHAR, width INTEGER, height INTEGER)[];
