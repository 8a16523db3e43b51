"""Data and models whose answers are known."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from gpvae_jax import losses, networks
from gpvae_jax.distributions import FullRankGaussian, Gaussian, likelihoods
from gpvae_jax.methods import Parts
from gpvae_jax.runs.components import CustomComponents
from gpvae_jax.runs.settings import TrainOptions
from gpvae_jax.workflows.progress import Reporter
from gpvae_jax.workflows.train.defaults import complete_settings
from gpvae_jax.workflows.train.preparation import prepare_dataset

COLUMNS = ("length", "=width", "<b>mass</b>", "age")


def factor_table(rows, columns=12, factors=3, seed=0):
    """Rows of a factor model, with columns on scales from 0.01 to 1,000."""
    random = np.random.default_rng(seed)
    loadings, noise = random.normal(size=(factors, columns)), random.uniform(0.3, 1, columns)
    x = random.normal(size=(rows, factors)) @ loadings + noise * random.normal(size=(rows, columns))
    return (x + 5) * np.logspace(-2, 3, columns)


def write_table(path, rows=300):
    table = factor_table(rows, len(COLUMNS), 1).tolist()
    lines = [",".join([f"@row{n}", *map(repr, row)]) for n, row in enumerate(table)]
    path.write_text("\n".join([",".join(["name", *COLUMNS]), *lines]) + "\n")


def blobs(count, height=13, width=15, seed=0):
    """8-bit images of one bright spot."""
    random = np.random.default_rng(seed)
    centre = random.uniform(0.2, 0.8, (2, count, 1, 1))
    y, x = np.linspace(0, 1, height)[:, None], np.linspace(0, 1, width)
    return (255 * np.exp(-((y - centre[0]) ** 2 + (x - centre[1]) ** 2) / 0.05)).astype(np.uint8)


def write_images(path):
    np.savez(path, x_train=blobs(200), x_test=blobs(30, seed=1), y_test=np.arange(30))


def small_parts(values=4, latent_dim=2, **changes):
    parts = {
        "trunk": networks.MLPTrunk((8,)),
        "decoder": networks.MLPDecoder((values,), (8,)),
        "likelihood": likelihoods.gaussian(0.3),
    }
    return Parts((values,), latent_dim, **parts | changes)


def compute_log_evidence(model, x):
    """log p(x) for each example of a model with two latent dimensions, by quadrature."""
    line = jnp.linspace(-6, 6, 241)
    grid = jnp.stack(jnp.meshgrid(line, line), axis=-1).reshape(-1, 2)
    values = jax.jit(lambda x: jax.lax.map(lambda one: model.log_joint(one, grid), x))(x)
    return special.logsumexp(values, axis=1) + 2 * np.log(float(line[1] - line[0]))


def within_errors(values, expected, errors=4):
    """Whether a mean over the first axis is within some standard errors of what it should be."""
    values = np.asarray(values, np.float64)
    stderr = values.std(axis=0, ddof=1) / np.sqrt(len(values))
    return bool(np.all(np.abs(values.mean(axis=0) - expected) <= errors * stderr + 1e-5))


def clearly_below(values, limit, errors=4):
    values = np.asarray(values, np.float64) - limit
    return values.mean() + errors * values.std(ddof=1) / np.sqrt(len(values)) < 0


class LinearModel(NamedTuple):
    """x = z·loadings + noise, whose evidence and posterior have closed forms."""

    loadings: np.ndarray
    variance: float = 0.25

    @classmethod
    def random(cls, d=3, values=6, seed=0):
        random = np.random.default_rng(seed)
        return cls(random.normal(size=(d, values)) + 0.7 * random.normal(size=values))

    def simulate(self, count, seed=0):
        random = np.random.default_rng(seed)
        z = random.normal(size=(count, len(self.loadings)))
        x = z @ self.loadings
        return z, x + np.sqrt(self.variance) * random.normal(size=x.shape)

    def log_joint(self, x):
        def of_code(z):
            fit = losses.gaussian_log_prob(jnp.asarray(x), z @ self.loadings, self.variance)
            return fit.sum() + Gaussian.standard(len(z)).log_prob(z)

        return of_code

    def log_evidence(self, x):
        covariance = self.loadings.T @ self.loadings + self.variance * np.eye(x.shape[-1])
        return stats.multivariate_normal(cov=covariance).logpdf(x)

    @property
    def precision(self):
        return np.eye(len(self.loadings)) + self.loadings @ self.loadings.T / self.variance

    def posterior(self, x):
        covariance = np.linalg.inv(self.precision)
        mean = covariance @ self.loadings @ x / self.variance
        return FullRankGaussian(jnp.asarray(mean), jnp.asarray(np.linalg.cholesky(covariance)))

    def best_diagonal(self, x):
        return Gaussian(self.posterior(x).mean, jnp.asarray(1 / np.diag(self.precision)))

    def kl_to_posterior(self, x, gaussian):
        """log p(x) less the exact ELBO of a diagonal Gaussian."""
        error = np.asarray(gaussian.mean - self.posterior(x).mean, np.float64)
        variance, precision = np.asarray(gaussian.variance, np.float64), self.precision
        spread = np.diag(precision) @ variance - np.log(variance).sum() - len(error)
        return 0.5 * (error @ precision @ error + spread - np.linalg.slogdet(precision)[1])


def prepare_data(data, **settings):
    """The complete settings and the data set of a run that is not trained."""
    options, components = TrainOptions(**settings), CustomComponents()
    dataset = prepare_dataset(data, options, None, components, Reporter())
    return complete_settings(options, dataset.description, components), dataset
