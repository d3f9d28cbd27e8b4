"""A target that runs clusters of several blocks."""

from abc import abstractmethod

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.target import Target

RANK_SHIFT = 24
"""A shared address in another block of the cluster has that block's rank, plus one, from this bit up."""


class ClusterTarget(Target):
    @abstractmethod
    def cluster_size(self, axis: str) -> Value:
        """`%cluster_nctaid`."""

    def special(self, name: str) -> Value:
        field, _, axis = name.partition(".")
        if field in ("clusterid", "nclusterid", "cluster_ctaid"):
            blocks = self.special(f"{'nctaid' if field == 'nclusterid' else 'ctaid'}.{axis}")
            return self.b.binary(
                "urem" if field == "cluster_ctaid" else "udiv", blocks, self.cluster_size(axis)
            )
        if field == "cluster_nctaid":
            return self.cluster_size(axis)
        if "cluster" not in field:
            return super().special(name)
        width, height, depth = map(self.cluster_size, "xyz")
        if field == "cluster_ctarank":
            x, y, z = (self.special(f"cluster_ctaid.{axis}") for axis in "xyz")
            return (z * height + y) * width + x
        size = width * height * depth
        return size if field == "cluster_nctarank" else size.ugt(1).resize(32)

    def in_block(self, address: Value, rank: Value) -> Value:
        tag = rank.eq(self.special("cluster_ctarank")).select(0, self.b.intrinsic("umin", rank, 254) + 1)
        return address & ~(0xFF << RANK_SHIFT) | (tag << RANK_SHIFT).resize(address.bits)

    def rank_of(self, address: Value) -> Value:
        tag = address.resize(32) >> RANK_SHIFT
        return tag.eq(0).select(self.special("cluster_ctarank"), tag - 1)
