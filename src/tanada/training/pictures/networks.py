"""The networks for pictures. Stored models name these classes and their attributes, so those never change."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_PYRAMID_WIDTH, _HEAD_LAYERS = 96, 2
_DECODER_WIDTHS = (24, 32, 64, 96, 128)  # from the finest level


def _block(inputs: int, outputs: int) -> nn.Sequential:
    layers = [
        (nn.Conv2d(width, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))
        for width in (inputs, outputs)
    ]
    return nn.Sequential(*layers[0], *layers[1])


class UNet(nn.Module):
    """A backbone's features, joined from the coarsest to the finest."""

    def __init__(self, backbone: Any, classes: int) -> None:
        super().__init__()
        self.backbone, self.joins = backbone, nn.ModuleList()
        *skips, width = backbone.feature_info.channels()
        for skip, wanted in reversed(list(zip(skips, _DECODER_WIDTHS[: len(skips)], strict=True))):
            self.joins.append(_block(width + skip, wanted))
            width = wanted
        self.decide = nn.Conv2d(width, classes, 1)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        *skips, values = self.backbone(pictures)
        for join, skip in zip(self.joins, reversed(skips), strict=True):
            values = join(torch.cat([functional.interpolate(values, skip.shape[2:]), skip], dim=1))
        return functional.interpolate(self.decide(values).float(), pictures.shape[2:], mode="bilinear")


class Fcos(nn.Module):
    """torchvision's FCOS on a backbone's last three levels. It gives what the head does, for `loss` and `decoded`."""

    places: torch.Tensor

    def __init__(self, backbone: Any, classes: int, size: int) -> None:
        from torchvision.models.detection import FCOS
        from torchvision.models.detection.anchor_utils import AnchorGenerator
        from torchvision.models.detection.fcos import FCOSHead
        from torchvision.models.detection.image_list import ImageList
        from torchvision.ops import FeaturePyramidNetwork

        super().__init__()
        self.backbone, self.size = backbone, size
        pyramid = FeaturePyramidNetwork(backbone.feature_info.channels(), _PYRAMID_WIDTH)
        pyramid.out_channels = _PYRAMID_WIDTH
        strides = backbone.feature_info.reduction()
        anchors = AnchorGenerator([(stride,) for stride in strides], [(1.0,)] * len(strides))
        head = FCOSHead(_PYRAMID_WIDTH, 1, classes, _HEAD_LAYERS)
        nn.init.constant_(head.regression_head.bbox_reg.bias, 3)  # in strides; from 0, its ReLU would pass no gradient
        self.detector = FCOS(pyramid, classes, anchor_generator=anchors, head=head)
        blank = torch.zeros(1, 3, size, size)
        with torch.no_grad():
            levels = backbone.eval()(blank)
        self.per_level = [level.shape[2] * level.shape[3] for level in levels]
        self.register_buffer("places", anchors(ImageList(blank, [(size, size)]), levels)[0])

    def forward(self, pictures: torch.Tensor) -> dict[str, torch.Tensor]:
        levels = OrderedDict((str(place), level) for place, level in enumerate(self.backbone(pictures)))
        outputs: dict[str, torch.Tensor] = self.detector.head(list(self.detector.backbone(levels).values()))
        return outputs

    def loss(self, outputs: dict[str, torch.Tensor], targets: list[torch.Tensor]) -> torch.Tensor:
        wanted = [{"boxes": boxes[:, :4] * self.size, "labels": boxes[:, 4].long()} for boxes in targets]
        losses = self.detector.compute_loss(wanted, outputs, [self.places] * len(targets), self.per_level)
        return torch.stack(list(losses.values())).sum()

    def decoded(self, outputs: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """A score for each place and class, and each place's box as shares of the picture's sides."""
        scores = (outputs["cls_logits"].sigmoid() * outputs["bbox_ctrness"].sigmoid()).sqrt()
        return scores, self.detector.box_coder.decode(outputs["bbox_regression"], self.places) / self.size


class Detector(nn.Module):
    def __init__(self, trained: Fcos) -> None:
        super().__init__()
        self.trained = trained

    def forward(self, pictures: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.trained.decoded(self.trained(pictures))
