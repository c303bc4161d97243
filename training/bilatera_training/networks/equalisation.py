"""Makes films and every vendor's images look alike to a network that reads them at 1 mm."""

import torch
from torch import Tensor
from torch.nn import functional as F

from bilatera_training.networks.detectors import smoothed, tissue_share


def equalised(image: Tensor) -> Tensor:
    """Bring the detail under 2 mm, and that from 2 to 10 mm, each to one contrast. Air becomes -1.5."""
    with torch.autocast(image.device.type, enabled=False):
        tissue = tissue_share(image)
        both = torch.cat([image, tissue], dim=1)
        blurs = []
        for factor, passes in ((2, 2), (8, 3)):
            coarse = F.avg_pool2d(both, factor)
            for _ in range(passes):
                coarse = smoothed(coarse)
            total, cover = F.interpolate(coarse, scale_factor=factor, mode="bilinear").chunk(2, dim=1)
            blurs.append(total / cover.clamp(min=1e-3))
        inner = tissue * (5 * cover - 4).clamp(min=0.001)
        inner = inner / (inner.sum(dim=(2, 3), keepdim=True) + 1e-3)
        levels = 2.5 * (blurs[1] - 0.45)
        for band in (image - blurs[0], blurs[0] - blurs[1]):
            # Roots make the contrast that of the tissue at large, whatever masses and clips there are.
            contrast = (inner * (band.abs() + 1e-4).sqrt()).sum(dim=(2, 3), keepdim=True).square()
            levels = levels + 2 * (0.1 * band / (contrast + 0.004)).tanh()
        return (levels + 1.5) * tissue - 1.5
