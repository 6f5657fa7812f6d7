-- Why a service would not reply. The reply is then empty.
ALTER TABLE _results ADD COLUMN refusal VARCHAR;

-- The name that a service was asked for, then ': ' and the model and provider that it says answered.
ALTER TABLE _results ADD COLUMN answered_by VARCHAR;

-- The first tokens of a few of a run's replies, by which a later command tells whether the model has changed.
ALTER TABLE _results ADD COLUMN opening STRUCT(token VARCHAR, logprob DOUBLE)[];
