"""The optimizer of a worker whose updates are made by another process."""

from collections.abc import Mapping

from ttml.autograd import AutoContext, NamedParameters, Tensor
from ttml.device.ops import creation
from ttml.optimizers.no_op import NoOp


class RemoteOptimizer(NoOp):
    """Exchanges gradients for new weights with `aggregator_rank`, in the order of the parameters' names."""

    def __init__(self, parameters: Mapping[str, Tensor], aggregator_rank: int) -> None:
        super().__init__(parameters)
        context = AutoContext.get_instance()
        self._sockets, self._aggregator = context.get_socket_manager(), aggregator_rank
        self._ranks = context.get_distributed_context().create_sub_context(range(aggregator_rank + 1))

    def get_sorted_parameters(self) -> NamedParameters:
        return NamedParameters(sorted(self._parameters.items()))

    def send_gradients(self) -> None:
        """A trained parameter that has no gradient sends zeros, since the aggregator waits for each."""
        for tensor in self.get_sorted_parameters().values():
            if tensor.requires_grad:
                grad = creation.zeros_like(tensor.value) if tensor.raw_grad is None else tensor.raw_grad
                self._sockets.send(Tensor(grad), self._ranks, self._aggregator)

    def receive_weights(self) -> None:
        for tensor in self.get_sorted_parameters().values():
            self._sockets.recv(tensor, self._ranks, self._aggregator)

    def step(self) -> None:
        self.send_gradients()
        self.receive_weights()
        super().step()
