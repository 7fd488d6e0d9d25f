"""ImageLocality: a node scores higher where large images of the pod are already present."""

import numpy as np

from berth.api.releases import Feature
from berth.api.types.pods import Pod
from berth.scheduler.cache.arrays import BoundedCache, Scores
from berth.scheduler.framework.cycle_state import CycleState
from berth.scheduler.framework.plugin import MAX_SCORE, ExtensionPoint, Handle, Plugin

_MIN_BYTES, _MAX_BYTES_PER_CONTAINER = 23 << 20, 1000 << 20


class ImageLocality(Plugin):
    name = "ImageLocality"
    extension_points = ExtensionPoint.SCORE

    def __init__(self, handle: Handle) -> None:
        super().__init__(handle)
        self._scores: BoundedCache[tuple[tuple[str, ...], int], Scores | int] = self.nodes.create_cache()

    def prepare_pod(self, pod: Pod, state: CycleState) -> None:
        if self.nodes.images:
            images = tuple(container.image for container in pod.spec.containers + pod.spec.init_containers)
            container_count = len(images)
            if Feature.IMAGE_VOLUME_LOCALITY in self.cache.release:
                images += tuple(volume.image.reference for volume in pod.spec.volumes if volume.image)
            key = (
                images,
                len(images) if Feature.IMAGE_VOLUMES_COUNT_AS_CONTAINERS in self.cache.release else container_count,
            )
            scores = self._scores[key] if key in self._scores else self._scores.put(key, self._score_images(*key))
            state.scorers[self.name] = lambda *_: scores

    def _score_images(self, images: tuple[str, ...], container_count: int) -> Scores | int:
        present_bytes = np.zeros(self.nodes.size, np.int64)
        for image in images:
            if sizes := self.nodes.images.get(image if ":" in image.rpartition("/")[2] else f"{image}:latest"):
                rows = [info.row for info in sizes]
                # An image that few nodes have counts for less, so that pods do not crowd onto them.
                present_bytes[rows] += int(sizes[self.nodes.infos[min(rows)]] * (len(rows) / self.nodes.size))
        if not present_bytes.any():
            return 0
        max_bytes = _MAX_BYTES_PER_CONTAINER * container_count
        scores = MAX_SCORE * (present_bytes.clip(_MIN_BYTES, max_bytes) - _MIN_BYTES) // (max_bytes - _MIN_BYTES)
        return np.array(scores * self.weight, np.int32)
