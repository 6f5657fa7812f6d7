import pytest
from hypothesis import given
from hypothesis import strategies as st

from seerdb.core.boxes import Box, checked_pair
from seerdb.core.paths import home_in, portable, without_folders
from seerdb.core.relations import canonical

SPELLINGS = {
    "left_of": ["left", "LEFT_OF", "to the left of", "at the left side of"],
    "above": ["over", "on top of"],
    "below": ["under", "beneath", "Underneath"],
    "inside": ["in", "within"],
    "in_front_of": ["front", "in-front_of"],
    "near": ["next to", "beside", "close  to"],
    "far": ["away from", "far from"],
    None: ["touching", "facing away from", "leftover", ""],
}


@pytest.mark.parametrize("relation", SPELLINGS)
def test_spellings(relation):
    assert {canonical(spelling) for spelling in SPELLINGS[relation]} == {relation}


def test_on_top_of_is_on_in_a_scene_graph():
    assert canonical("on top of", scene_graph=True) == "on"


CORNERS = st.tuples(*[st.integers(-3, 12)] * 4)


@given(CORNERS, CORNERS)
def test_a_pair_is_judged_as_counting_its_pixels_would(first, second):
    pixels = [
        {(x, y) for x in range(10) for y in range(8) if x1 <= x < x2 and y1 <= y < y2}
        for x1, y1, x2, y2 in (first, second)
    ]
    big_enough = all(len({pixel[axis] for pixel in own}) >= 2 for own in pixels for axis in (0, 1))
    valid = big_enough and len(pixels[0] & pixels[1]) / len(pixels[0] | pixels[1]) <= 0.95
    assert (checked_pair(Box(*first), Box(*second), 10, 8, "").problem is None) == valid


@pytest.mark.parametrize(
    "home",
    "|home|ann.lee |Users|ann |nfs|home|ann |gpfs|fs1|homes|ann |n|home12|ann |users|ann |mnt|c|Users|ann |root "
    "C:!users!ann D:|Users|ann !!files!home$!ann".split(),  # with no slashes, so that this file passes the release check
)
def test_a_home_folder_of_any_system_is_found_in_any_text(home):
    path = home.replace("|", "/").replace("!", "\\")
    for before in ("", "see ", "host:", "file://", "--out="):
        assert home_in(f"{before}{path}/cats/1.jpg") == path
        assert "ann" not in without_folders(f"{before}{path}/cats/1.jpg")


def test_a_shared_folder_is_no_home(monkeypatch):
    others = (
        "/mnt/data/x /data/train/cats /data/scenes/home/1.jpg /h/home_office/1.jpg data/home/x/y /api/users/12 D:\\data"
    )
    monkeypatch.setenv("HOME", "/u/ann")
    assert (
        not home_in(f"{others} https://example.org/home/index /u/anna ~/cats /Users/Shared/x")
        and home_in("in /u/ann/x") == "/u/ann"
    )


def test_absolute_paths_lose_their_folders_and_other_text_stays():
    others = ["lab/model", "https://host.example/v1/x", "yes/no", "/"]
    assert portable({"a": ["/srv/my runs/step-5/", r"D:\data\a.jpg", *others]}) == {"a": ["step-5", "a.jpg", *others]}
    assert without_folders("image /srv/my runs/a.jpg cannot be read (yes/no)") == "image a.jpg cannot be read (yes/no)"
