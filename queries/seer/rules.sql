-- SEER's geometry and decision. Decisions, sweeps and the planner all call these.

CREATE OR REPLACE MACRO box_area(b) AS (b['x2'] - b['x1']) * (b['y2'] - b['y1']);

CREATE OR REPLACE MACRO box_overlap(a, b) AS
    greatest(0, least(a['x2'], b['x2']) - greatest(a['x1'], b['x1']))
    * greatest(0, least(a['y2'], b['y2']) - greatest(a['y1'], b['y1']));

CREATE OR REPLACE MACRO box_iou(a, b) AS
    box_overlap(a, b) / nullif(box_area(a) + box_area(b) - box_overlap(a, b), 0);

CREATE OR REPLACE MACRO _as_box(edges) AS {'x1': edges[1], 'y1': edges[2], 'x2': edges[3], 'y2': edges[4]};

CREATE OR REPLACE MACRO _clipped(edges, width, height) AS
    _as_box(list_transform(edges, lambda edge, i: least(greatest(edge, 0), CASE WHEN i % 2 = 1 THEN width ELSE height END)));

-- How far the object's centre lies past the subject's on one axis, in units of their mean extent.
CREATE OR REPLACE MACRO centre_offset(s_low, s_high, o_low, o_high) AS
    ((o_low + o_high) / 2 - (s_low + s_high) / 2) / (((s_high - s_low) + (o_high - o_low)) / 2);

-- Positive for left_of, above and inside; negative for their inverses; NULL where geometry has no say.
-- `sized` is false for scan boxes, which give a place and no size.
CREATE OR REPLACE MACRO geometry_lean(family, s, o, sized) AS
    CASE
        WHEN family = 'left_right' THEN centre_offset(s['x1'], s['x2'], o['x1'], o['x2'])
        WHEN family = 'vertical' THEN centre_offset(s['y1'], s['y2'], o['y1'], o['y2'])
        WHEN family = 'topology' AND sized THEN box_overlap(s, o) / box_area(s) - box_overlap(s, o) / box_area(o)
    END;

CREATE OR REPLACE MACRO geometry_confidence(lean) AS CASE WHEN abs(lean) > 1 THEN 1.0 ELSE abs(lean) END;

CREATE OR REPLACE MACRO geometry_relation(family, lean) AS
    CASE
        WHEN lean > 0 THEN CASE family WHEN 'left_right' THEN 'left_of' WHEN 'vertical' THEN 'above' ELSE 'inside' END
        WHEN lean < 0 THEN CASE family WHEN 'left_right' THEN 'right_of' WHEN 'vertical' THEN 'below' ELSE 'contains' END
    END;

-- What geometry would answer, or NULL where it abstains. `claim` is a statement's relation, and NULL for a choice.
CREATE OR REPLACE MACRO geometry_answer(relation, claim, options) AS
    CASE
        WHEN relation IS NULL OR claim = 'on' THEN NULL
        WHEN claim IS NOT NULL THEN CASE WHEN relation = claim THEN 'yes' ELSE 'no' END
        WHEN relation = 'above' AND list_contains(options, 'on') THEN NULL
        WHEN list_contains(options, relation) THEN relation
    END;

CREATE OR REPLACE MACRO geometry_eligible(geometry_prediction, confidence, tau) AS
    coalesce(geometry_prediction IS NOT NULL AND confidence > 0 AND confidence >= tau, false);

-- Which evidence SEER follows. NULL while something that it needs is missing: there is no fallback.
CREATE OR REPLACE MACRO seer_source(valid, eligible, full_margin, marker_margin) AS
    CASE
        WHEN NOT valid THEN 'full'
        WHEN eligible THEN 'geometry'
        WHEN marker_margin > full_margin THEN 'marker'
        WHEN marker_margin <= full_margin THEN 'full'
    END;

CREATE OR REPLACE MACRO source_prediction(source, geometry_prediction, full_prediction, marker_prediction) AS
    CASE source
        WHEN 'geometry' THEN geometry_prediction WHEN 'full' THEN full_prediction WHEN 'marker' THEN marker_prediction
    END;

CREATE OR REPLACE MACRO is_invertible(claim, options) AS
    CASE
        WHEN claim IS NOT NULL THEN inverse_relation(claim) IS NOT NULL
        ELSE list_has_all(options, list_transform(options, lambda choice: coalesce(inverse_relation(choice), '')))
    END;

CREATE OR REPLACE MACRO reciprocal_triggered(claim, options, valid, eligible, full_prediction, marker_prediction) AS
    coalesce(valid AND NOT eligible AND full_prediction <> marker_prediction AND is_invertible(claim, options), false);

-- A reversed statement has its relation inverted too, so its answer should stay the same.
CREATE OR REPLACE MACRO is_consistent(claim, forward, backward) AS
    backward = CASE WHEN claim IS NOT NULL THEN forward ELSE inverse_relation(forward) END;

CREATE OR REPLACE MACRO reciprocal_source(source, triggered, full_consistent, marker_consistent) AS
    CASE
        WHEN NOT triggered OR full_consistent = marker_consistent THEN source
        WHEN full_consistent AND NOT marker_consistent THEN 'full'
        WHEN marker_consistent AND NOT full_consistent THEN 'marker'
    END;

CREATE OR REPLACE MACRO is_grounding(role) AS role IN ('ground', 'ground_subject', 'ground_object') OR starts_with(role, 'scan_');
