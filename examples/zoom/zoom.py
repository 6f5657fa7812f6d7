"""The model names a part of the image, is shown that crop in the same conversation, and answers within three turns.

seerdb run zoom:Zoom --dataset DATASET --model MODEL
"""

import seerdb
from seerdb import Box, DatasetProfile, InputError, Item, Message, Method, Reply, Results, Step, views

# Shares of what was last shown. They overlap, so that a thing in the middle is whole in each.
PARTS = {
    "left": Box(0, 0, 0.6, 1),
    "right": Box(0.4, 0, 1, 1),
    "top": Box(0, 0, 1, 0.6),
    "bottom": Box(0, 0.4, 1, 1),
    "center": Box(0.2, 0.2, 0.8, 0.8),
}


class Zoom(Method):
    policy, baseline = "zoom", "direct"

    def check(self, data: DatasetProfile) -> None:
        if data.without_image or data.with_regions:
            raise InputError("it needs an image for every sample, and answers in words.")

    def prepare(self) -> None:
        self.require_conversations()

    def plan(self, item: Item, results: Results) -> list[Step]:
        assert item.picture
        prompt = self.prompt_of(item)
        region = item.crop or Box(0, 0, item.picture.width, item.picture.height)
        view = views.crop(item.picture, region)
        steps = [self.generate("direct", view, prompt)]
        history: list[Message] = []
        opening = f'Soon I will ask: "{item.question or prompt.split(" Answer ")[0]}"'
        for turn in (1, 2):
            ask = f"{opening} Which part of this image matters most: {', '.join(PARTS)}? Answer with one word."
            steps.append(look := self.generate(f"look_{turn}", view, ask, max_tokens=16, history=history))
            if not (result := results.get(look)):
                return steps  # `plan` is called again once the reply is in
            history, opening = look.followed_by(result.reply or ""), "Here is that part, enlarged."
            if not (part := self.read(item, look.role, result).prediction):
                return [*steps, self.generate("zoom", None, prompt, history=history)]
            x1, y1, x2, y2 = PARTS[part].scaled(region.width, region.height)
            region = Box(region.x1 + x1, region.y1 + y1, region.x1 + x2, region.y1 + y2)
            view = views.crop(item.picture, region)
        return [*steps, self.generate("zoom", view, f"{opening} {prompt}", history=history)]

    def read(self, item: Item, role: str, result: seerdb.Result) -> seerdb.Reading:
        if role.startswith("look"):
            return seerdb.read_reply(Reply(result.reply or "", tuple(PARTS)))
        return super().read(item, role, result)
