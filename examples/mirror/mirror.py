"""Ask a left/right question of an image and of its mirror. Where they disagree, follow the larger margin.

seerdb run mirror:Mirror --dataset DATASET --model MODEL
"""

from PIL import ImageOps

from seerdb import DatasetProfile, InputError, Item, Method, Results, Step, views


class Mirror(Method):
    sql = "mirror.sql"
    policy, baseline = "mirror", "full"

    def check(self, data: DatasetProfile) -> None:
        if data.without_image or data.kinds.keys() != {"choice"} or data.options != {"left_of", "right_of"}:
            raise InputError(f"it takes only left/right choices. Import '{data.dataset}' with --families left_right.")

    def plan(self, item: Item, results: Results) -> list[Step]:
        assert item.picture
        words = ", ".join(option.removesuffix("_of") for option in item.options)
        prompt = f"Where is the {item.subject} relative to the {item.object}? Answer with one of: {words}."
        return [
            self.score("full", views.full(item.picture), prompt, item.options),
            self.score("mirrored", views.drawn(ImageOps.mirror, item.picture), prompt, item.options),
        ]
