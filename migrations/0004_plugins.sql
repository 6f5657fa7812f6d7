-- One row per piece of users' SQL. A method's is also in the provenance of its runs, which name it by its digest.
CREATE TABLE _plugins (
    kind VARCHAR NOT NULL,          -- method, policy, risk or table
    name VARCHAR NOT NULL,
    digest VARCHAR NOT NULL,
    sql VARCHAR[] NOT NULL,
    problem VARCHAR                 -- why it is set aside
);
