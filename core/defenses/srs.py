"""SRS, simple random sampling (Yang and others, 2019): the network sees a random part."""

from dataclasses import dataclass

from torch import Tensor

from meshwb.core.defenses.registry import SrsSettings
from meshwb.core.geometry.batch import take
from meshwb.core.geometry.sampling import subsets
from meshwb.core.streams import Streams


@dataclass(frozen=True)
class Srs:
    settings: SrsSettings

    def __call__(self, clouds: Tensor, streams: Streams, exact: bool) -> Tensor:
        size = clouds.shape[1]
        kept = max(2, size - round(self.settings.drop * size))
        return take(clouds.mT, subsets(streams, size, 1, kept)[:, 0]).mT
