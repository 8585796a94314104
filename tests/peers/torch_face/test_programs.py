"""Short programs that rest on PyTorch's finer points. Each is run with both libraries, and must see the same."""

import collections
import copy
import pickle

import numpy as np
import pytest
import torch as pytorch

import ttml.torch as ours

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def plain(seen):
    if isinstance(seen, dict):
        return list(map(plain, seen.items()))
    if isinstance(seen, list | tuple):
        return list(map(plain, seen))
    if hasattr(seen, "tolist"):
        return plain(seen.tolist())
    return round(seen, 3) if isinstance(seen, float) else seen


def table(torch, *shape):
    return torch.arange(float(np.prod(shape))).reshape(shape) % 7 - 2


def linear(torch, kind=None):
    layer = (kind or torch.nn.Linear)(2, 2)
    layer.weight.data, layer.bias.data = table(torch, 2, 2) / 4, torch.ones(2)
    return layer


def backward(torch, layer):
    layer(torch.ones(2)).sum().backward()


@program
def a_held_gradient_follows_until_it_is_set_to_none(torch):
    backward(torch, layer := linear(torch))
    held = layer.bias.grad, layer.weight.grad.data[0]
    for change in (
        lambda: backward(torch, layer),
        lambda: torch.nn.utils.clip_grad_norm_(layer.parameters(), 1),
        lambda: torch.nn.utils.clip_grad_value_(layer.parameters(), 0.1),
        lambda: layer.zero_grad(set_to_none=False),
        lambda: backward(torch, layer),
        layer.zero_grad,
        lambda: (layer.bias * 5).sum().backward(),
    ):
        change()
        yield held, layer.bias.grad


@program
def gradients_live_in_one_flat_tensor(torch):
    layer, flat = linear(torch), torch.zeros(6)
    layer.weight.grad, layer.bias._grad = flat[:4].view(2, 2), flat[4:]
    for _ in range(2):
        backward(torch, layer)
        flat *= 2
        torch.optim.SGD(layer.parameters(), lr=1).step()
        yield flat, layer.bias.grad, layer.state_dict()
    layer.zero_grad()
    flat.numpy()[0] = 9
    yield flat


@program
def an_assigned_gradient_shares_until_the_next_assignment(torch):
    x, given = torch.ones(2, requires_grad=True), torch.ones(2)
    for assign in (
        lambda: setattr(x, "grad", given),
        lambda: setattr(x, "grad", given.clone()),
        lambda: setattr(x.grad, "data", given),
        lambda: (setattr(x, "grad", None), x.backward(given.clone())),
    ):
        assign()
        given.add_(1)
        x.sum().backward()
        yield given, x.grad


@program
def a_weight_is_frozen_and_thawed_before_backward(torch):
    layer = linear(torch)
    loss = layer(torch.ones(2)).sum()
    layer.requires_grad_(False).bias.requires_grad_()
    loss.backward()
    yield layer.weight.grad, layer.bias.grad


@program
def backward_reaches_only_its_inputs(torch):
    layer = linear(torch)
    loss = layer(torch.ones(2)).square().sum()
    loss.backward(inputs=[layer.bias], retain_graph=True)
    yield layer.weight.grad, layer.bias.grad
    torch.autograd.backward(loss, inputs=layer.bias, create_graph=True)
    yield layer.bias.grad, torch.autograd.grad(layer.bias.grad.sum(), layer.weight)


@program
def copied_parameters_and_detached_results_have_no_gradient(torch):
    layer = linear(torch)
    (y := layer(torch.ones(2)) * 2).sum().backward()
    yield copy.deepcopy(layer).bias.grad, pickle.loads(pickle.dumps(layer)).bias.grad, y.detach_().grad


@program
def reshaping_in_place_keeps_the_sharing(torch):
    array = np.zeros((2, 3), np.float32)
    x = torch.from_numpy(array)
    row, other = x[0], x[1].unsqueeze_(0)
    x.t_()[1] += 1
    other += 2
    torch.mul(torch.ones(3, 1), 5, out=row)
    yield array, x, row, other
    w = torch.ones(2, 2, requires_grad=True)
    y = w * 2
    y[0].unsqueeze_(0).mul_(3)
    (y.t_() * table(torch, 2, 2)).sum().backward()
    yield y, w.grad


@program
def views_go_on_sharing_when_their_base_gets_other_data(torch):
    x = torch.zeros(2, 2)
    row, column, before = x[0], x[:, 0], x.data
    x.data = torch.ones(2, 2)
    row += 3
    yield x, column, before


@program
def views_and_copies(torch):
    x, ids = table(torch, 2, 4), torch.tensor([1, 2])
    made = [torch.Tensor(x), torch.FloatTensor(x), x.unfold(1, 1, 2), x.rot90(0), x.diff(0), x.take(ids[0]), ids.int()]
    x += 1
    ids += 1
    x.unfold(1, 2, 2)[:, 1] = 9
    np.asarray(x, dtype=np.float32)[0, 0] = 7
    yield made, x


@program
def a_conversion_leaves_the_array_alone(torch):
    ids, doubles, holder = np.zeros(2, np.int32), np.zeros(2), torch.nn.Module()
    holder.register_buffer("mean", torch.from_numpy(doubles))
    for each in torch.LongTensor(ids), torch.from_numpy(ids).to(torch.long), holder.float().mean:
        each += 1
    yield ids, doubles


@program
def integers_reach_numpy_as_int64(torch):
    ids = torch.tensor([100_000])
    yield ids.numpy() ** 2, np.array([ids]) ** 2, ids.int().numpy().itemsize


@program
def a_list_of_indices_for_each_axis(torch):
    x = table(torch, 3, 3)
    x[[[0, 1], [1, 2]]] = 9
    yield x, x[[range(2), torch.tensor([2, 0])]], x[[slice(None), 1]], x[[2, 1]], x[[[0]] * 32].shape


@program
def parameters_take_the_memory_of_a_vector_or_a_state(torch):
    layer, vector = linear(torch), torch.zeros(7)
    before = layer.state_dict()
    torch.nn.utils.vector_to_parameters(vector, layer.parameters())
    vector += 2
    yield before, layer.state_dict()
    layer.load_state_dict(before, assign=True)
    before["bias"] += 1
    yield layer.bias, vector


@program
def a_child_overrides_how_it_is_saved_loaded_and_converted(torch):
    class Child(torch.nn.Linear):
        scale, note = torch.ones(1), 3

        def state_dict(self, **keywords):
            del (state := super().state_dict(**keywords))[keywords["prefix"] + "bias"]
            return state

        def _load_from_state_dict(self, state, prefix, *others):
            state[prefix + "bias"] = torch.full((2,), 7.0)
            super()._load_from_state_dict(state, prefix, *others)

        def get_extra_state(self):
            return self.note

        def set_extra_state(self, state):
            self.note = state + 1

        def _apply(self, fn):
            self.scale = fn(self.scale)
            return super()._apply(fn)

    model = torch.nn.Sequential(child := linear(torch, Child), torch.nn.BatchNorm1d(2))
    yield (state := model.state_dict())
    older = {key: each for key, each in state.items() if "tracked" not in key}
    yield model.load_state_dict(older | {"0.other": 1, "2.bias": 1}, strict=False), child.bias, child.note
    yield model.bfloat16()[0].scale.dtype == torch.bfloat16


@program
def a_subclass_chooses_how_it_starts(torch):
    nn, start = torch.nn, {"reset_parameters": lambda self: torch.nn.init.constant_(self.weight, 3)}
    for kind, *sizes in (nn.LayerNorm, 2), (nn.BatchNorm1d, 2), (nn.GroupNorm, 1, 2), (nn.RMSNorm, 2), (nn.PReLU, 2):
        yield type("Mine", (kind,), start)(*sizes).weight


@program
def layers_are_related_alike(torch):
    layers = [each for name, each in sorted(vars(torch.nn).items()) if name in ours.nn.modules.__dict__]
    layers = [each for each in layers if isinstance(each, type)]
    yield [(one.__name__, other.__name__) for one in layers for other in layers if issubclass(one, other)]


@program
def a_functional_call_replaces_parameters_however_they_are_reached(torch):
    class Holder(torch.nn.Module):
        def forward(self):
            return list(self.listed), self.named["a"], list(self.parameters())

    model = Holder()
    model.listed, model.named = torch.nn.ParameterList([torch.ones(1)]), torch.nn.ParameterDict({"a": torch.ones(1)})
    yield torch.func.functional_call(model, {"listed.0": torch.zeros(1), "named.a": torch.zeros(1)}, ()), model()


@program
def an_encoder_leaves_zeros_for_padding_in_inference(torch):
    for batch_first, recording, training, hidden in np.ndindex(2, 2, 2, 2):
        layer = torch.nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=bool(batch_first))
        encoder, padding = torch.nn.TransformerEncoder(layer, 1).train(bool(training)), torch.zeros(3, 3).bool()
        padding[0, 1 + hidden] = True
        with torch.set_grad_enabled(bool(recording)):
            yield (encoder(table(torch, 3, 3, 4), src_key_padding_mask=padding) == 0).all(-1)


@program
def rare_arguments(torch):
    F, x, labels = torch.nn.functional, table(torch, 3, 2), torch.tensor([0, 1, -1])
    yield F.cosine_embedding_loss(x, x + 1, labels), F.hinge_embedding_loss(x[:, 0], labels)
    yield F.mse_loss(x, x * 2, 0), F.l1_loss(x, x * 2, reduce=0), F.celu(x, -1), (x > 0).diff()
    yield torch.zeros(2, 2, 2).fill_diagonal_(1), torch.max(x, 1, out=(torch.empty(0), labels)).values
    yield torch.nn.Embedding.from_pretrained(x, max_norm=1.5)(torch.tensor([0, 1, 0])), x


@program
def a_schedule_resumes(torch):
    schedules = torch.optim.lr_scheduler
    for kind, option in (schedules.StepLR, 2), (schedules.MultiStepLR, [4]), (schedules.CosineAnnealingLR, 9):
        scheduler = kind(torch.optim.SGD([{"params": torch.ones(1), "initial_lr": 1.0}], 0.7), option, last_epoch=3)
        yield scheduler.get_last_lr()
        scheduler.step()
        yield scheduler.get_last_lr()


@program
def persistent_workers_keep_their_data_set(torch):
    class Counting(torch.utils.data.IterableDataset):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return (collections.OrderedDict(number=10 * self.passes + each) for each in range(5))

    for persistent in False, True:
        loader = torch.utils.data.DataLoader(
            Counting(), num_workers=1, persistent_workers=persistent, multiprocessing_context="fork"
        )
        yield list(loader), type(next(iter(loader))).__name__, list(loader)


@program
def a_tensor_is_parametrized_assigned_and_made_plain_again(torch):
    class Doubled(torch.nn.Module):
        def forward(self, x):
            return x * 2

        def right_inverse(self, x):
            return x / 2

    parametrize, layer = torch.nn.utils.parametrize, linear(torch)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.5)
    for name, function in ("weight", Doubled()), ("bias", torch.nn.Tanh()), ("weight", Doubled()):
        parametrize.register_parametrization(layer, name, function)
    backward(torch, layer)
    optimizer.step()
    with parametrize.cached():
        yield layer.state_dict(), layer.weight is layer.weight, copy.deepcopy(layer).weight, type(layer).__name__
    layer.weight = torch.ones(2, 2)
    yield layer.state_dict(), layer.weight is layer.weight
    parametrize.remove_parametrizations(layer, "weight")
    parametrize.remove_parametrizations(layer, "bias", leave_parametrized=False)
    yield layer.state_dict(), type(layer).__name__, layer.weight is optimizer.param_groups[0]["params"][0]
    parametrize.remove_parametrizations(torch.nn.utils.parametrizations.weight_norm(layer), "weight")
    yield dict(layer.named_parameters())


@program
def weights_are_averaged(torch):
    swa = torch.optim.swa_utils
    for options in {}, {"multi_avg_fn": swa.get_ema_multi_avg_fn(0.5), "use_buffers": True}:
        model = torch.nn.Sequential(linear(torch), torch.nn.BatchNorm1d(2))
        averaged, optimizer = swa.AveragedModel(model, **options), torch.optim.SGD(model.parameters(), lr=0.1)
        scheduler = swa.SWALR(optimizer, 0.02, 3, "linear" if options else "cos")
        for _ in range(5):
            model(table(torch, 3, 2))[0].sum().backward()
            optimizer.step()
            scheduler.step()
            averaged.update_parameters(model)
            yield scheduler.get_last_lr(), averaged.state_dict()
        swa.update_bn([[table(torch, 3, 2)], table(torch, 4, 2)], averaged.eval())
        yield averaged(table(torch, 3, 2)), averaged.module[1].momentum


@pytest.mark.parametrize("run", PROGRAMS, ids=lambda each: each.__name__)
def test_a_program_sees_what_it_does_in_pytorch(run):
    assert list(map(plain, run(ours))) == list(map(plain, run(pytorch)))
