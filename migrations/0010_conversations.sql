-- All of a step's messages, unless its prompt is the only one. An image is its number in the step's recipe.
ALTER TABLE _steps ADD COLUMN messages JSON;

-- The texts at which its reply ends.
ALTER TABLE _steps ADD COLUMN stop VARCHAR[];
