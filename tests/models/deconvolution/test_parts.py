import numpy as np
import pytest
import torch
from scipy import optimize, sparse, special, stats
from torch import distributions

from littoral_models.atlas.levels import match_lists
from littoral_models.deconvolution.additive.likelihood import Basis, Evidence, Expansion
from littoral_models.deconvolution.additive.posterior import (
    NUMBERS,
    Expectation,
    Messages,
    Tilted,
    broad_sites,
    number_prior,
    propagate,
)
from littoral_models.deconvolution.additive.settings import DEFAULTS
from littoral_models.deconvolution.starfysh.network import (
    Batch,
    SpotNetwork,
    product_of_experts,
)
from littoral_models.deconvolution.state_expression import StateExpression, tissue_expression
from littoral_models.genes.expression import HOUSEKEEPING
from littoral_models.numerics.symmetric import pack, sweep, unpack
from littoral_models.numerics.training import initialise


@pytest.mark.parametrize("size", [1, 2, 7, 30])
def test_sweeping_inverts(size):
    roots = np.random.default_rng(size).standard_normal((5, size, 2 * size))
    matrices = roots @ roots.mT
    swept = unpack(pack(matrices.transpose(1, 2, 0)))
    np.testing.assert_allclose(sweep(swept, range(size)), np.linalg.slogdet(matrices)[1])
    np.testing.assert_allclose(-swept.transpose(2, 0, 1), np.linalg.inv(matrices), atol=1e-10)


def test_expectation_propagation_agrees_with_exact_enumeration():
    precision, observed = np.array([[9.0, 4], [4, 6]]), np.array([[0.1, 4], [3, -0.2], [1.5, 2], [0.6, 7]]).T
    rates, unit = np.full((2, 4), 2.0), np.ones((2, 4), np.float32)
    evidence, sites = Evidence(np.tile(pack(precision[:, :, None]), 4), precision @ observed), broad_sites(rates)
    for _ in range(4):
        posterior = propagate(evidence, Expectation(unit, 0 * unit, rates, 2, [0, 1]), sites, DEFAULTS)
        sites = posterior.sites

    chances, pairs = number_prior(rates[0, :1], 2), np.indices([len(NUMBERS)] * 2).reshape(2, -1).T
    variances = Tilted(Messages(unit[0, :1], unit[0, :1]), chances, DEFAULTS).variances[pairs, 0, None] * np.eye(2)
    centres, marginals = NUMBERS[pairs, 0], variances + np.linalg.inv(precision)
    for spot, value in enumerate(observed.T):
        fits = [stats.multivariate_normal.logpdf(value, *each) for each in zip(centres, marginals, strict=True)]
        joint = np.log(chances[pairs, 0]).sum(axis=1) + fits
        means = centres + (variances @ np.linalg.solve(marginals, (value - centres)[..., None]))[..., 0]
        np.testing.assert_allclose(posterior.mean[:, spot], special.softmax(joint) @ means, atol=0.05)
        at_zero = stats.multivariate_normal.logpdf(value, cov=np.linalg.inv(precision))
        assert posterior.log_evidence[spot] == pytest.approx(special.logsumexp(joint) - at_zero, abs=0.1)


def test_the_likelihood_is_the_negative_binomial():
    rng = np.random.default_rng(0)
    profiles, dispersion, amounts = rng.dirichlet(np.ones(40), 3), rng.uniform(0.05, 0.5, 40), rng.gamma(9, 100, (5, 3))
    counts, basis = rng.poisson(amounts @ profiles) * 1.0, Basis(profiles, profiles[:0], dispersion, np.ones(3) / 3)
    expansion = Expansion(basis, counts, amounts, np.zeros((5, 0)), DEFAULTS)
    precision, shift = unpack(expansion.evidence.precision), expansion.evidence.shift
    for nearby in (expansion.centre, expansion.centre * [[1.03], [0.97], [1]]):
        quadratic = (shift * nearby).sum() - np.einsum("jn,jkn,kn", nearby, precision, nearby) / 2
        exact = stats.nbinom.logpmf(counts, 1 / dispersion, 1 / (1 + dispersion * (nearby.T @ profiles)))
        assert expansion.constant() + quadratic == pytest.approx((exact + special.gammaln(counts + 1)).sum(), abs=0.05)


@pytest.mark.parametrize("spell", [str.upper, str.capitalize], ids=["human", "mouse"])
def test_the_atlas_recognises_lists_and_holds_only_the_stable_ones(spell):
    lists = [
        ["COL1A1", "DCN", "LUM", "COL3A1"],
        ["MBP", "PLP1", "MOG", "MAG"],
        ["EPCAM", "KRT8", "KRT19", "CLDN4"],
        ["GAPDH", "B2M", "TPT1", "EIF1"],
        ["NOT1", "NOT2", "NOT3", "NOT4"],
    ]
    found = match_lists(np.array([spell(gene) for own in lists for gene in own]), np.arange(20).reshape(5, 4))
    assert found.confident_names()[:2] == ["fibroblast", "oligodendrocyte"]
    assert found.stable[:2].min() > 0.9 and found.stable[2:].max() < 0.35
    assert found.confidence[2] > 0.8 and not found.known[16:].any()


def test_the_product_of_experts_is_proportional_to_both_densities():
    own, other = torch.rand(2, 6, 4, generator=torch.Generator().manual_seed(0)) * 9 + 0.1
    first, second = distributions.Normal(own, other.sqrt()), distributions.Normal(other, own.sqrt())
    product = product_of_experts(first, second, torch.ones(6))
    gaps = [first.log_prob(at) + second.log_prob(at) - product.log_prob(at) for at in (own, other)]
    torch.testing.assert_close(*gaps, atol=1e-2, rtol=1e-4)
    torch.testing.assert_close(product_of_experts(first, second, torch.zeros(6)).mean, own)


def test_gradients_stay_finite_where_the_prior_all_but_excludes_a_state():
    network = SpotNetwork(20, 3, 8, 12)
    initialise(network, 0)
    generator = torch.Generator().manual_seed(0)
    counts, prior = torch.poisson(torch.full((16, 20), 3.0), generator), torch.tensor([1, 1e-5, 1e-5]).expand(16, -1)
    network.composition_encoder[-1].bias.data = torch.tensor([-30.0, 0, 30])
    batch = Batch(counts, torch.ones(1, 20), prior, torch.full((16, 1), 4.0), torch.rand(16, 12, generator=generator))
    network.loss(batch, generator).per_spot(16).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_only_ribosomal_proteins_and_mitochondrial_genes_are_set_aside():
    genes = ["RPL13A", "Rps4x", "RPLP0", "MT-CO1", "mt-Nd1", "RPA1", "RPTOR", "RPS6KA1", "MT2A"]
    assert [gene for gene in genes if HOUSEKEEPING.fullmatch(gene)] == genes[:5]


def test_state_expression_is_weighted_least_squares_and_adds_up():
    rng = np.random.default_rng(0)
    amounts, rates = rng.gamma(0.5, 600, (300, 3)), rng.dirichlet(np.full(12, 0.5), 3)
    counts, sections = rng.poisson(amounts @ rates).astype(float), np.arange(300) // 150
    found = tissue_expression(sparse.csr_matrix(counts), amounts, sections, np.ones((2, 12), bool))
    root = amounts.sum(axis=1) ** -0.5
    expected = np.array([optimize.nnls(amounts * root[:, None], gene * root)[0] for gene in counts.T]).T
    np.testing.assert_allclose(found, expected, atol=1e-3)

    measured = np.arange(12) >= np.array([[0], [4]])
    masked = tissue_expression(sparse.csr_matrix(counts * measured[sections]), amounts, sections, measured)
    np.testing.assert_allclose(masked, rates, atol=0.01)
    divided = StateExpression(counts, amounts, found)
    np.testing.assert_allclose(sum(divided.attributed(state) for state in range(3)), counts, rtol=1e-5)
