"""The example that zooms within one conversation, from a folder outside the checkout."""

import json
import signal

import pytest
from PIL import Image

from tests.support.project import ROOT, SMOLVLM, TALKER, wait_until
from tests.support.tables import write_image

ZOOM, CHATTER = "zoom:Zoom", "tests.support.chatter:Chatter"


def test_the_model_is_shown_the_part_that_it_names_and_answers_within_three_turns(project, user):
    assert len((ROOT / "examples/zoom/zoom.py").read_text().splitlines()) < 60
    image = Image.open(write_image(project.folder / "0.png", (200, 100)))
    row = {"image": "0.png", "options": ["cup", "lamp"], "answer": "B"}
    project.add(rows=[row | {"id": name, "question": f"What is it ({name})?"} for name in ("right", "nowhere")])
    assert "holds conversations, for which model" in project.run(method=ZOOM, model=TALKER, code=2).stderr
    assert not project.calls()

    project.run(method=ZOOM, model=CHATTER)
    turns = "SELECT sample_id, count(*) FROM step_messages WHERE role = 'zoom' AND speaker = 'user' GROUP BY ALL ORDER BY ALL"
    assert project.tuples(turns) == [("nowhere", 2), ("right", 3)]
    decided = project.tuples("SELECT policy, prediction FROM decisions WHERE sample_id = 'right' ORDER BY ALL")
    assert decided == [("direct", "cup"), ("zoom", "lamp")]

    text = project.cli("show", "r", "right", "--out", "views").stdout
    for number, edges in enumerate([(0, 0, 200, 100), (80, 0, 200, 100), (80, 40, 200, 100)], 1):
        assert Image.open(f"views/zoom-image{number}.png").tobytes() == image.crop(edges).tobytes()
    [conversation] = [part for part in text.split("\n\n") if part.startswith("Conversation")]
    speakers = [line.strip().partition(":")[0] for line in conversation.splitlines()[1:]]
    assert speakers == ["user", "assistant (look_1)", "user", "assistant (look_2)", "user", "assistant (zoom)"]


@pytest.mark.soak
def test_on_smolvlm_it_survives_a_kill_and_encodes_each_view_once(project, user, new_project, data):
    images = sorted((data / "coco/val2017").glob("*.jpg"))[:2]
    row = {"question": "Is there a person in the image?", "answer": "yes"}
    rows = [row | {"id": image.stem, "image": str(image)} for image in images]
    command = ("run", ZOOM, "--dataset", "d", "--model", SMOLVLM, "--name", "r")
    said = "SELECT sample_id, role, prompt, reply FROM steps ORDER BY ALL"

    (whole := new_project()).add(rows=rows)
    whole.cli(*command)
    recipes = [
        (name, json.loads(recipe)) for name, recipe in whole.tuples("SELECT sample_id, recipe FROM evidence_views")
    ]
    views = {(name, json.dumps(image["view"])) for name, own in recipes for image in own.get("images", [{"view": own}])}
    assert len(views) > len(rows)
    assert whole.value("SELECT sum(encoder_passes) FROM steps") == pytest.approx(len(views))

    project.add(rows=rows)
    process = project.spawn(*command, cwd=user.path)
    wait_until(lambda: "look_2" in project.cli("sql", "SELECT DISTINCT role FROM steps").stdout, 300)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    assert "incomplete" in project.report()[0]["marks"]
    answered = (
        "SELECT request, computed_at FROM _results WHERE request IN (SELECT request FROM _steps WHERE role = 'look_1')"
    )
    before = project.tuples(answered)
    project.cli("resume", "r")
    assert before and set(before) <= set(project.tuples(answered))
    assert project.tuples(said) == whole.tuples(said)
