"""What a method can show a model. A view is a recipe: it is drawn only when it is needed, and the same each time.

Example:
    seerdb.views.full(item.picture)
"""

from seerdb.evidence.recipes import crop, drawn, frame, full, marker, mirrored, noise, several, video

__all__ = ["crop", "drawn", "frame", "full", "marker", "mirrored", "noise", "several", "video"]
