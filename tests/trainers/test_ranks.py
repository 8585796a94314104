"""Sockets, the remote optimizer and the pipeline, on two real ranks of this machine."""

import pytest

import ttml
import ttml.device as ttnn
from tests.trainers.test_mpi import needs_mpi, on_two_ranks
from ttml import runner
from ttml.core.distributed import SocketType
from ttml.models.distributed import llama
from ttml.models.distributed.pipeline_parallel import llama as pipeline
from ttml.models.llama import CppLlamaConfig

START = """
from ttml.device.ops.sharding import from_whole, to_whole
context = ttml.autograd.AutoContext.get_instance()
context.initialize_distributed_context()
ranks, sockets = context.get_distributed_context(), context.get_socket_manager()
rank = ranks.rank()
"""
PIPELINE = """
from ttml.models.distributed.pipeline_parallel import llama as pipeline
config = ttml.models.llama.CppLlamaConfig(4, 2, 32, num_blocks=3, vocab_size=64)
config.weight_tying = ttml.models.WeightTyingType.Disabled
tokens = np.random.default_rng(0).integers(0, 64, (2, 9), dtype=np.uint32)
ids, targets = ttml.Tensor.from_numpy(tokens[:, None, None, :-1]), ttml.Tensor.from_numpy(tokens[:, 1:])
ttml.manual_seed(0)
alone = ttml.models.llama.create_cpp_llama_model(config).to(ttml.float32)
ttml.ops.loss.cross_entropy_loss(alone(ids), targets).backward()
whole = alone.parameters()
for chips in 1, 2:
    ttml.open_device_mesh(ttml.Mesh((1, chips)))
    stage = pipeline.create_llama_model(config, pipeline.PipelineParallelConfig(3, {0: 2, 1: 1}), chips > 1)
    own = stage.to(ttml.float32).parameters()
    assert sorted(sum(world.gather(list(own)), [])) == sorted(whole)
    for name, tensor in own.items():
        tensor.set_value(from_whole(whole[name].to_numpy(), tensor.value))
    (ttml.ops.loss.cross_entropy_loss(stage(ids), targets) if rank else stage(ids)).backward()
    for name, tensor in own.items():
        np.testing.assert_allclose(to_whole(tensor.get_grad(), tensor.value), whole[name].grad.to_numpy(), 1e-4, 1e-6)
    ttml.close_device_mesh()
"""
REMOTE = """
by_rows = ttml.open_device_mesh((2,)).axis_mapper(None, 0)
weights = {name: ttml.Tensor.from_numpy(np.float32([1, 2]), mapper=by_rows).requires_grad_() for name in "ba"}
if rank == 0:
    optimizer = ttml.optimizers.RemoteOptimizer(weights, 1)
    (weights["a"] * weights["a"]).backward()
    optimizer.step()
    assert [to_whole(each.value).tolist() for each in optimizer.get_sorted_parameters().values()] == [[0, 0], [1, 2]]
    ranks.send(b"first", 1, tag=1), ranks.send(b"second", 1, tag=2)
else:
    both = ranks.create_sub_context([0, 1])
    for name in "ab":
        sockets.recv(weights[name], both, 0, use_grad=True)
    ttml.optimizers.create_optimizer({"type": "SGD", "lr": 0.5}, weights).step()
    for name in "ab":
        sockets.send(weights[name], both, 0)
    assert (ranks.recv(6, 0, tag=2), ranks.recv(5, 0, tag=1)) == (b"second", b"first")
assert ranks.create_sub_context([1, 0]).rank() == 1 - rank
ranks.barrier()
sockets.send(ttml.zeros(1 << 20), ranks, 1 - rank)  # which nobody takes
"""


@pytest.fixture(autouse=True)
def one_chip_afterwards():
    yield
    ttml.close_device_mesh()


@needs_mpi
@pytest.mark.parametrize("script", [PIPELINE, REMOTE], ids=["a pipeline has one chip's gradients", "remote updates"])
def test_on_two_ranks(script):
    status, printed = on_two_ranks(START + script)
    assert status == 0, printed


@needs_mpi
def test_waiting_for_a_rank_that_has_exited_raises():
    status, printed = on_two_ranks(START + "rank and sockets.recv(ttml.zeros(1), ranks, 0)")
    assert status and "rank 0 exited while rank 1 was waiting" in printed


def test_without_a_launcher_there_is_one_rank():
    context = ttml.autograd.AutoContext.get_instance()
    context.initialize_distributed_context("script.py")
    context.initialize_socket_manager(SocketType.FABRIC)
    ranks, sockets = context.get_distributed_context(), context.get_socket_manager()
    ttnn.distributed_context_barrier()
    assert (ranks.rank(), ranks.size()) == (0, 1)
    with pytest.raises(ValueError, match=r"no rank 1 among 1.*mpiexec"):
        ttml.optimizers.RemoteOptimizer({}, 1)
    sockets.send(ttml.zeros(3), ranks, 0)
    with pytest.raises(ValueError, match=r"sent shape \(3,\), but .* \(2,\)"):
        sockets.recv(ttml.zeros(2), ranks, 0)
    with pytest.raises(ValueError, match="among ranks 0 to 0"):
        pipeline.create_llama_model(CppLlamaConfig(), pipeline.PipelineParallelConfig(6, {0: 3, 1: 3}))


def test_the_tensor_parallel_builder_splits_the_head():
    ttml.open_device_mesh(ttml.Mesh((1, 2)))
    model = llama.create_llama_model(CppLlamaConfig(4, 2, 32, num_blocks=1, vocab_size=64))
    assert model.fc.weight.tensor.shape == (1, 1, 32, 32)


def test_a_worker_sends_and_receives_in_the_order_of_names():
    weights = {name: ttml.tensor([1.0], requires_grad=True) for name in "ba"}
    worker = ttml.optimizers.RemoteOptimizer(weights, 0)  # its own aggregator, so it gets back what it sent
    (3 * weights["b"]).backward()
    worker.send_gradients()
    worker.receive_weights()
    assert [each.item() for each in worker.get_sorted_parameters().values()] == [0, 3]


def test_strict_names_gradients_that_tt_train_would_not_synchronize():
    ttml.open_device_mesh((1, 2))
    context = ttml.autograd.AutoContext.get_instance()
    with runner.strict() as findings:
        ttml.core.distributed.synchronize_gradients({})
        context.initialize_parallelism_context(ttml.autograd.DistributedConfig(enable_ddp=True))
        ttml.core.distributed.synchronize_gradients({})
    assert ["initialize_parallelism_context first" in each.message for each in findings] == [True]
