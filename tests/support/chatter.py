"""A user's class that takes conversations, and whose replies follow from what it is asked."""

import hashlib
import re

from tests.support.fakes import Comparer


class Chatter(Comparer):
    """What it is asked is logged with each image's hash."""

    def predict_conversation(self, messages):
        images = [
            hashlib.sha256(part["bytes"]).hexdigest()
            for each in messages
            for part in each["content"]
            if "bytes" in part
        ]
        return self._reply(images, "".join(part.get("text", "") for part in messages[-1]["content"]))

    def predict(self, image_path, question, image_bytes=None):
        return self._reply([image_bytes and hashlib.sha256(image_bytes).hexdigest()], question)

    def _reply(self, images, asked):
        self._called(images, asked)
        if "step by step" in asked:
            return "1. A is the first that comes to mind.\n2. It does not fit.\n\n**Answer:** B"
        if "Which part" in asked:  # first where the question tells it to, and then at the bottom
            return told[1] if (told := re.search(r"\((.+)\)", asked)) else " The bottom."
        return "B" if len(images) > 1 else "A"
