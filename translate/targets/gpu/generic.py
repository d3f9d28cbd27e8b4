"""Generic addresses as the machine has them, so that a generic access is one instruction."""

from abc import abstractmethod

from zluda_trace.translate.lowering.ir import Value
from zluda_trace.translate.targets.gpu.target import GpuTarget, Use


class HardwareAddressTarget(GpuTarget):
    """Global addresses must be the device's own."""

    @abstractmethod
    def points_to(self, space: str, pointer: Value) -> Value:
        """Whether a generic `ptr` is in `shared` or `local` memory."""

    def translated(self, address: Value) -> Value:
        return address

    def to_generic(self, space: str, address: Value) -> Value:
        return self.pointer(space, address).cast("addrspacecast", "ptr").cast("ptrtoint", "i64")

    def from_generic(self, space: str, address: Value) -> Value:
        if space == "local":
            return self.local_address(
                address.cast("inttoptr", "ptr").cast("addrspacecast", self.stack_pointer)
            )
        return address - self.to_generic(space, self.b.const("i64", 0))

    def in_space(self, space: str, address: Value) -> Value:
        if space == "param":
            return self.from_generic(space, address).ult(self.plan.kernel.signature.param_bytes)
        return self.points_to(space, address.cast("inttoptr", "ptr"))

    def reach_generic(self, address: Value, use: Use) -> list[Value]:
        return use(address.cast("inttoptr", "ptr"))
