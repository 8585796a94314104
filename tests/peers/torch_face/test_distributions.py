"""`ttml.torch.distributions` beside PyTorch's."""

import numpy as np
import pytest
import torch as pytorch

import ttml.torch
from tests.peers.torch_face.table.row import normal, row, uniform
from tests.peers.torch_face.test_table import LIBRARIES, assert_same, observe

INPUTS = normal(2, 3), uniform(2, 3, low=0.5, high=2), uniform(2, 3)
MOMENTS, ALL = "mean variance", "mean variance stddev entropy() kl"
FAMILIES = {
    "Normal(x, y)": f"{ALL} mode cdf(z) icdf(z)",
    "Laplace(x, y)": f"{ALL} cdf(z) icdf(z)",
    "Gumbel(x, y)": f"{MOMENTS} entropy() cdf(z)",
    "Cauchy(x, y)": "entropy() cdf(z) icdf(z)",
    "LogNormal(x, z / 2)": ALL,
    "Uniform(x - 4, y + 4)": f"{ALL} cdf(z)",
    "Exponential(y)": f"{ALL} cdf(z)",
    "Gamma(y, z)": ALL,
    "Beta(y, z)": ALL,
    "Dirichlet(y)": ALL,
    "Poisson(y * 3)": f"{MOMENTS} kl",
    "Bernoulli(z)": f"{ALL} logits mode",
    "Bernoulli(logits=x)": f"{ALL} probs",
    "Categorical(y)": "entropy() logits mode kl",
    "Categorical(logits=x.masked_fill(torch.eye(2, 3).bool(), -torch.inf))": "entropy() probs",
    "OneHotCategorical(logits=x)": f"{ALL} mode",
    "OneHotCategoricalStraightThrough(y)": MOMENTS,
    "MultivariateNormal(x, y.T @ y + torch.eye(3))": f"{ALL} scale_tril precision_matrix",
    "MultivariateNormal(x[0], precision_matrix=y.diag_embed())": f"{ALL} covariance_matrix",
    "Independent(D.Normal(x, y), 1)": ALL,
    "MixtureSameFamily(D.Categorical(z), D.Normal(x, y))": MOMENTS,
    "MixtureSameFamily(D.Categorical(z[:, 0]), D.Independent(D.Normal(x, y), 1))": MOMENTS,
    "TransformedDistribution(D.Normal(x / 3, z / 2), [D.TanhTransform(1), D.AffineTransform(x, 2.0, 1)])": "",
    "TransformedDistribution(D.Normal(x, z), D.ComposeTransform([D.SigmoidTransform(), D.ExpTransform().inv]))": "",
}


def built(source, library):
    rng = np.random.default_rng(0)
    names = {name: library.tensor(make(rng), requires_grad=True) for name, make in zip("xyz", INPUTS, strict=True)}
    return eval(f"D.{source}", {"D": library.distributions, "torch": library, **names})


@pytest.mark.parametrize("source", FAMILIES)
def test_densities_and_moments_are_pytorchs_with_their_gradients(source):
    pytorch.manual_seed(0)
    samples = built(source, pytorch).sample((4,)).tolist()
    kl = f"D.kl_divergence(d, (lambda x, y, z: D.{source})(x / 2, y + 0.5, z * 0.9))"
    asked = [kl if each == "kl" else f"d.{each}" for each in FAMILIES[source].split()]
    asked += [f"d.log_prob(torch.tensor({samples}))", "tuple(d.batch_shape)", "tuple(d.event_shape)"]
    call = f"(lambda d, D: [{', '.join(asked)}])(*(lambda D: (D.{source}, D))(torch.distributions))"
    assert_same(*(observe(call, row(call, *INPUTS), library) for library in LIBRARIES), 2e-4)


@pytest.mark.parametrize("source", FAMILIES)
def test_samples_follow_pytorchs(source):
    for library in LIBRARIES:
        library.manual_seed(0)
    distributions = [built(source, library) for library in LIBRARIES]
    ours, theirs = (each.sample((4000,)) for each in distributions)
    assert (ours.shape, ours.is_floating_point(), ours.requires_grad) == (
        theirs.shape,
        theirs.is_floating_point(),
        False,
    )
    for level in np.quantile(theirs.numpy(), [0.1, 0.3, 0.5, 0.7, 0.9], 0):
        np.testing.assert_allclose((ours.numpy() <= level).mean(0), (theirs.numpy() <= level).mean(0), atol=0.045)
    wider = [each.expand((5, *each.batch_shape)) for each in distributions]
    assert wider[0].log_prob(wider[0].sample()).shape == wider[1].batch_shape
    if distributions[0].has_rsample:
        assert distributions[0].rsample().requires_grad


@pytest.mark.parametrize("source", ["Gamma(y, z + 1)", "Beta(y, z + 0.3)", "Dirichlet(y * (z + 0.3))"])
def test_the_gradient_of_samples_averages_to_that_of_the_mean(source):
    ttml.manual_seed(0)
    x, y, z = (ttml.tensor(make(np.random.default_rng(0)), requires_grad=True) for make in INPUTS)
    distribution = eval(f"D.{source}", {"D": ttml.torch.distributions, "y": y, "z": z})
    means = distribution.rsample((40_000,)).mean(0), distribution.mean
    sampled, exact = (ttml.autograd.grad(each, [y, z], x.detach(), retain_graph=True) for each in means)
    np.testing.assert_allclose(ttml.stack(sampled).numpy(), ttml.stack(exact).numpy(), rtol=0.03, atol=0.005)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Normal(x, -y)", "scale must be above 0"),
        ("Categorical(logits=x * torch.nan)", "not NaN"),
        ("Categorical(z).log_prob(torch.tensor(3))", "from 0 to 2"),
        ("Bernoulli(z, x)", "either probs or logits"),
        ("Uniform(y, y)", "high - low"),
        ("MultivariateNormal(x, -torch.eye(3))", "positive definite"),
    ],
)
def test_bad_parameters_are_refused(source, message):
    with pytest.raises(ValueError, match=message):
        built(source, ttml.torch)


def test_scripts_can_import_a_distribution_from_its_module():
    from ttml.torch.distributions.multivariate_normal import MultivariateNormal

    assert MultivariateNormal is ttml.torch.distributions.MultivariateNormal
