"""Users' views, as controls of SEER."""

import numpy as np
from PIL import Image, ImageFilter

from tests.support.project import SCORER

BLUR = "blur:all_but_the_pair"
ORACLE = ("--grounder", "annotated")


def test_a_view_is_a_control_with_an_interval_and_its_code_in_the_key(project, user):
    rows = project.add(images=4)
    project.run(*ORACLE)
    assert "computed 12 requests" in project.cli("resume", "r", "--set", f"controls={BLUR}").stderr
    [row] = [row for row in project.report("ablation") if row["policy"] == BLUR]
    best = "SELECT sample_id, arg_min(option, nll) FROM option_scores WHERE role = ? GROUP BY ALL"
    right = set(project.tuples(best, BLUR)) & {(row["id"], row["answer"]) for row in rows}
    assert row["accuracy"] == 100 * len(right) / 12 and row["gain_low"] < row["gain"] < row["gain_high"]

    project.cli("show", "r", "s0", "--out", "views")
    image = Image.open(project.folder / rows[0]["image"])
    expected = np.array(image.filter(ImageFilter.GaussianBlur(64 / 40)))
    for x1, y1, x2, y2 in (rows[0]["subject_bbox"], rows[0]["object_bbox"]):
        expected[y1:y2, x1:x2] = np.array(image)[y1:y2, x1:x2]
    assert (np.array(Image.open("views/blur_all_but_the_pair.png")) == expected).all()

    user.edit("blur.py", "    return blurred", "    return blurred  # as before")
    assert "computed 0 requests" in project.cli("resume", "r").stderr
    user.edit("blur.py", "/ 40", "/ 20")
    assert f"'{BLUR}' has changed" in project.refused("resume", "r")
    assert "computed 12 requests" in project.run(*ORACLE, "--set", f"controls={BLUR}", name="stronger").stderr
    assert "has changed since this run was made" in project.cli("show", "r", "s0", "--out", "views", code=1).stderr
    user.remove("blur.py")
    assert row in project.report("ablation")


def test_a_bad_view_gets_one_message_and_leaves_the_run_as_it_was(project, user):
    project.add()
    project.run(*ORACLE)
    before = project.content()
    faults = {
        "return image.blur()": "failed (AttributeError: 'Image' object has no attribute 'blur', at mine.py line 3)",
        "pass": "returned NoneType, not a PIL image",
        "return image.crop((0, 0, 0, 0))": "an empty image",
        "return image.rotate(random.uniform(0, 360))": "other pixels each time",
        "return (": "cannot be loaded",
    }
    for body, expected in faults.items():
        user.write("mine.py", f"import random\ndef view(image, subject, object):\n    {body}\n")
        command = ("run", "seer", "--dataset", "d", "--model", SCORER, "--name", "r", *ORACLE)
        message = project.refused(*command, "--set", "controls=mine:view")
        assert expected in message and "mine:view" in message
    assert project.content() == before and "computed 0 requests" in project.cli("resume", "r").stderr
