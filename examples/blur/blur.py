"""A control for SEER: blur all but the subject and the object.

seerdb run seer --dataset DATASET --model MODEL --set controls=blur:all_but_the_pair
"""

from PIL import Image, ImageFilter

Edges = tuple[int, int, int, int]


def all_but_the_pair(image: Image.Image, subject_box: Edges, object_box: Edges) -> Image.Image:
    blurred = image.filter(ImageFilter.GaussianBlur(max(image.size) / 40))
    for box in (subject_box, object_box):
        blurred.paste(image.crop(box), box)
    return blurred
