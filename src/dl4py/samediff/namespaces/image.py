"""`sd.image`: resizing, colours and boxes."""

from __future__ import annotations

import math

from dl4py.samediff.namespaces.generated import GeneratedImage
from dl4py.samediff.namespaces.namespace import Input
from dl4py.samediff.variable import SDVariable


class SDImage(GeneratedImage):
    """`sd.image`: resizing, colours and boxes. Images are [batch, height, width, channels]."""

    def resize_bilinear(
        self,
        images: Input,
        size: Input,
        *,
        align_corners: bool = False,
        half_pixel_centers: bool = False,
        name: str | None = None,
    ) -> SDVariable:
        """Resize to [height, width], linearly. With neither flag, only the top left lines up."""
        flags = {"align_corners": align_corners, "half_pixel_centers": half_pixel_centers}
        if isinstance(size, SDVariable):
            return self._op("resize_bilinear", images, size, **flags, name=name)
        return self._op("resize_bilinear", images, height_and_width=size, **flags, name=name)

    def non_max_suppression(
        self,
        boxes: Input,
        scores: Input,
        max_output_size: int,
        *,
        iou_threshold: float = 0.5,
        score_threshold: float = -math.inf,
        name: str | None = None,
    ) -> SDVariable:
        """The indices of the best boxes, best first, but for those that overlap a better one.

        A box is two opposite corners. It is kept if its score is above `score_threshold`, and its
        intersection over union with each box kept before is at most `iou_threshold`.
        """
        return self._op(
            "non_max_suppression",
            boxes,
            scores,
            max_output_size=max_output_size,
            overlap_threshold=iou_threshold,
            score_threshold=score_threshold,
            name=name,
        )
