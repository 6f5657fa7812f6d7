-- How many of its dataset's first samples a card was drawn from, since its run may be extended. NULL: its key did not say.
ALTER TABLE _audit_labels ADD COLUMN drawn_from INTEGER;
