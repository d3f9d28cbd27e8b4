"""Shared memory in global memory: for blocks that need more than the GPU has, and for clusters.

Such a kernel is launched in batches (`devices/gpu/batches.py`). Each batch is a grid with a row for each
cluster, and each of its blocks has a slice of one workspace. The kernel works out where it is in the
program's grid. It is a second compilation, so no other launch pays for it.
"""

from collections.abc import Sequence
from dataclasses import replace

from zluda_trace.translate.device import SHARED_LIMIT
from zluda_trace.translate.lowering.access import Access, Update
from zluda_trace.translate.lowering.clusters import RANK_SHIFT, ClusterTarget
from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.lowering.target import Target
from zluda_trace.translate.targets.gpu.target import GpuTarget, Use


class SharedInGlobal(ClusterTarget, GpuTarget):
    """To be put in front of a machine's own target."""

    def check_limits(self) -> None:
        self.max_shared_bytes = SHARED_LIMIT
        super().check_limits()

    def _given(self, name: str) -> Value:
        return self.symbol(f"batch {name}").resize(32)

    def cluster_size(self, axis: str) -> Value:
        return self._given(f"cluster_nctaid.{axis}")

    def block_in_row(self) -> Value:
        return self.hardware_register("ctaid.x")

    def special(self, name: str) -> Value:
        kind, _, axis = name.partition(".")
        if kind in ("nctaid", "dynamic_smem_size"):
            return self._given(name)
        if kind == "cluster_ctarank":
            return self.block_in_row()
        if kind != "ctaid":
            return super().special(name)
        cluster = self._along(
            axis, self._given("first cluster") + self.hardware_register("ctaid.y"), "nclusterid"
        )
        return cluster * self.cluster_size(axis) + self._along(
            axis, self.special("cluster_ctarank"), "cluster_nctaid"
        )

    def _along(self, axis: str, number: Value, sizes: str) -> Value:
        """One coordinate of a place that is numbered along x first."""
        for lower in "xyz"[: "xyz".index(axis)]:
            number = self.b.binary("udiv", number, self.special(f"{sizes}.{lower}"))
        return self.b.binary("urem", number, self.special(f"{sizes}.{axis}"))

    def _in_workspace(self, address: Value, offset: int = 0) -> Value:
        """`offset` may lead below the address 0, to the target's own words."""
        address = address.resize(32)
        rank = self.rank_of(address) if self.plan.sees_clusters else self.special("cluster_ctarank")
        block = self.hardware_register("ctaid.y") * self.special("cluster_nctarank") + rank
        within = (address + offset << 32 - RANK_SHIFT).ashr(32 - RANK_SHIFT)
        place = (block * self._given("slice") + within).resize(64)
        return self.pointer("global", self.symbol("batch workspace") + place)

    def reach(self, access: Access, use: Use) -> list[Value]:
        if access.space != "shared":
            return super().reach(access, use)
        base = access.base if isinstance(access.base, Value) else self.address_of(access.base)
        return use(self._in_workspace(base, access.offset))

    def reach_generic(self, address: Value, use: Use) -> list[Value]:
        elsewhere = super().reach_generic
        if "shared" not in self.plan.generic_spaces:
            return elsewhere(address, use)
        return self.b.either(
            self.in_space("shared", address),
            lambda: use(self._in_workspace(address)),
            lambda: elsewhere(address, use),
        )

    # The machine's own generic addresses have no window for this memory.

    def to_generic(self, space: str, address: Value) -> Value:
        return (
            Target.to_generic(self, space, address)
            if space == "shared"
            else super().to_generic(space, address)
        )

    def from_generic(self, space: str, address: Value) -> Value:
        return (
            Target.from_generic(self, space, address)
            if space == "shared"
            else super().from_generic(space, address)
        )

    def in_space(self, space: str, address: Value) -> Value:
        return (
            Target.in_space(self, space, address) if space == "shared" else super().in_space(space, address)
        )

    # The blocks of a cluster are anywhere on the GPU.

    def sync_scope(self, scope: str) -> str:
        return super().sync_scope("gpu" if scope == "cluster" else scope)

    def _widened(self, access: Access) -> Access:
        """Another block may be the other party, also where the instruction's scope is the block."""
        return replace(access, scope="gpu") if self.plan.sees_clusters and access.scope == "cta" else access

    def load(self, access: Access) -> list[Value]:
        return super().load(self._widened(access))

    def store(self, access: Access, values: Sequence[Value]) -> None:
        super().store(self._widened(access), values)

    def atomic(self, access: Access, update: Update) -> Value:
        return super().atomic(self._widened(access), update)
