"""Annealed importance sampling (Neal, 2001) and its reverse (Grosse et al., 2015), by HMC.

The path is start(z)^(1−β) · p(x, z)^β, from β = 0 to 1.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gpvae_jax.distributions import Distribution, Gaussian
from gpvae_jax.distributions.shapes import check_shapes
from gpvae_jax.inference.importance import LogJoint, evaluate_log_joint
from gpvae_jax.keys import Key

HMCState = Any  # BlackJAX's type, which is imported on first use.

_TARGET_ACCEPTANCE = 0.7
_INITIAL_STEP_SIZE = 0.5
_PILOT_FRACTION, _MIN_PILOT_STEPS, _MAX_PILOT_STEPS = 0.25, 60, 400
_PILOT_KNOTS = 12
_MARGIN_DRAWS = 8
# float32 cannot represent a β much nearer to one than this.
_MIN_MARGIN = 1e-6
_PILOT_END_MARGIN = 1e-5


class Annealing(NamedTuple):
    """The size of a run, which costs temperatures · chains · leapfrog_steps gradients.

    Attributes:
        temperatures: the number of steps in β, at least 2.
        chains: the number of independent chains.
        leapfrog_steps: the length of each HMC trajectory.
    """

    temperatures: int = 500
    chains: int = 4
    leapfrog_steps: int = 5


class Annealed(NamedTuple):
    """The result of annealing in one direction.

    Attributes:
        bound: a bound on log p(x) in expectation, a scalar.
        acceptance: the mean acceptance rate of the HMC transitions, a scalar.
    """

    bound: Float[Array, ""]
    acceptance: Float[Array, ""]


class Bracket(NamedTuple):
    """Bounds on log p(x) from both sides. Their difference limits the error of either.

    Attributes:
        lower: the result of annealing forwards.
        upper: the result of annealing backwards.
    """

    lower: Annealed
    upper: Annealed


class Tuning(NamedTuple):
    """Temperatures and step sizes from a pilot run. They are fixed during the evaluated run.

    Attributes:
        margins: an array of shape `(2,)`. β rises geometrically from about the first, and 1 − β
            falls likewise to about the second. Margins of one make the schedule nearly linear.
        betas: the increasing temperatures at which step sizes are given, of shape `(knots,)`.
        step_sizes: in standard deviations of a Gaussian start, of shape `(knots,)`.
    """

    margins: Float[Array, "2"]
    betas: Float[Array, "knots"]
    step_sizes: Float[Array, "knots"]


_DEFAULT = Annealing()


def ais(
    key: Key,
    log_joint: LogJoint,
    start: Distribution,
    annealing: Annealing = _DEFAULT,
    tuning: Tuning | None = None,
) -> Annealed:
    """Computes a lower bound on log ∫ exp(log_joint), which tightens with more temperatures.

    Args:
        key: a single key.
        log_joint: maps z of shape `(d,)` to the scalar log p(x, z).
        start: the distribution at β = 0, for one example: the encoder's Gaussian, or the prior.
        annealing: the size of the run.
        tuning: by default the result of `tune` on independent noise. Nothing adapts during the
            evaluated run, since that would invalidate the bound.

    Returns:
        The bound and the acceptance rate.

    >>> start = Gaussian.standard(2)
    >>> log_joint = lambda z: -0.5 * jnp.sum((z - 1) ** 2)  # It integrates to 2π.
    >>> round(float(ais(jax.random.key(0), log_joint, start, Annealing(chains=64)).bound), 1)
    1.8
    """
    pilot_key, start_key, chain_key = jax.random.split(key, 3)
    if tuning is None:
        tuning = tune(pilot_key, log_joint, start, annealing)
    path = _Path(log_joint, start, annealing)
    z = path.sample(start_key, annealing.chains)
    return _run_chains(chain_key, path, z, tuning, forward=True)


def bdmc(
    key: Key,
    log_joint: LogJoint,
    start: Distribution,
    true_z: Float[Array, "d"],
    annealing: Annealing = _DEFAULT,
) -> Bracket:
    """Runs bidirectional Monte Carlo: `ais`, and an upper bound from annealing backwards.

    Args:
        key: a single key.
        log_joint: maps z of shape `(d,)` to the scalar log p(x, z).
        start: the distribution at β = 0, for one example.
        true_z: an exact sample of the posterior, of shape `(d,)`, such as the code from which x
            was simulated. With any other code, the upper bound does not hold.
        annealing: the size of the run in each direction.

    Returns:
        The lower and upper bounds.
    """
    pilot_key, forward_key, reverse_key = jax.random.split(key, 3)
    tuning = tune(pilot_key, log_joint, start, annealing)
    check_shapes(jax.eval_shape(lambda: start.sample(key)).shape, true_z=true_z)
    z = jnp.broadcast_to(true_z, (annealing.chains, *true_z.shape))
    upper = _run_chains(reverse_key, _Path(log_joint, start, annealing), z, tuning, forward=False)
    return Bracket(ais(forward_key, log_joint, start, annealing, tuning), upper)


def tune(
    key: Key, log_joint: LogJoint, start: Distribution, annealing: Annealing = _DEFAULT
) -> Tuning:
    """Fits the schedule and step sizes to a path, with one short chain that adapts as it anneals.

    A step in β should change the log weight by about as much everywhere. So at each end of the
    path, the margin is the inverse of the standard deviation of log p(x, z) − log start(z) there.

    Args:
        key: a single key.
        log_joint: maps z of shape `(d,)` to the scalar log p(x, z).
        start: the distribution at β = 0, for one example.
        annealing: the size of the run to tune. The pilot has about a quarter of its temperatures.

    Returns:
        The `tuning` argument of `ais`.
    """
    path = _Path(log_joint, start, annealing)
    steps = min(max(_PILOT_FRACTION * annealing.temperatures, _MIN_PILOT_STEPS), _MAX_PILOT_STEPS)
    steps = _PILOT_KNOTS * math.ceil(steps / _PILOT_KNOTS)
    start_key, move_key = jax.random.split(key)

    def compute_margin(log_ratios: Array) -> Array:
        return jnp.maximum(1 / (1 + jnp.nan_to_num(jnp.nanstd(log_ratios))), _MIN_MARGIN)

    z = path.sample(start_key, _MARGIN_DRAWS)
    margin = compute_margin(
        jax.lax.map(lambda z: evaluate_log_joint(log_joint, z) - start.log_prob(z), z)
    )
    betas = _compute_beta(jnp.arange(1, steps + 2) / steps, jnp.array([margin, _PILOT_END_MARGIN]))

    def adapt(carry: tuple[HMCState, Array], level: Array) -> tuple[tuple[HMCState, Array], Any]:
        state, log_size = carry
        beta, key = betas[level], jax.random.fold_in(move_key, level)
        state, acceptance = path.move(key, state, beta, jnp.exp(log_size))
        next_size = log_size + 0.7 * (acceptance - _TARGET_ACCEPTANCE)
        outputs = log_size, path.compute_log_ratio(state, beta)
        return (path.change_beta(state, beta, betas[level + 1]), next_size), outputs

    initial = path.init_state(z[0], betas[0]), jnp.log(_INITIAL_STEP_SIZE)
    _, history = jax.lax.scan(adapt, initial, jnp.arange(steps))
    log_sizes, log_ratios, knots = (x.reshape(_PILOT_KNOTS, -1) for x in (*history, betas[:-1]))
    margins = jnp.array([margin, compute_margin(log_ratios[-1])])
    return Tuning(margins, jnp.median(knots, axis=1), jnp.exp(log_sizes.mean(axis=1)))


class _Path(NamedTuple):
    log_joint: LogJoint
    start: Distribution
    annealing: Annealing

    def sample(self, key: Key, count: int) -> Array:
        """Samples of `start`, which must be for one example."""
        z = jax.vmap(self.start.sample)(jax.random.split(key, count))
        check_shapes((), **{"start.log_prob(z)": jax.eval_shape(self.start.log_prob, z[0])})
        return z

    def compute_log_density(self, beta: Array, z: Array) -> Array:
        log_joint = evaluate_log_joint(self.log_joint, z)
        return (1 - beta) * self.start.log_prob(z) + beta * log_joint

    def init_state(self, z: Array, beta: Array) -> HMCState:
        return _import_hmc().init(z, partial(self.compute_log_density, beta))

    def move(self, key: Key, state: HMCState, beta: Array, size: Array) -> tuple[HMCState, Array]:
        """One HMC transition. BlackJAX rejects a proposal whose energy is NaN."""
        jitter_key, move_key = jax.random.split(key)
        # A trajectory of fixed length can be periodic, so the step size is jittered.
        size = size * jax.random.uniform(jitter_key, minval=0.6, maxval=1.4)
        start, steps = self.start, self.annealing.leapfrog_steps
        metric = start.variance if isinstance(start, Gaussian) else jnp.ones_like(state.position)
        kernel, log_density = _import_hmc().build_kernel(), partial(self.compute_log_density, beta)
        state, info = kernel(move_key, state, log_density, size, metric, steps)
        return state, jnp.nan_to_num(info.acceptance_rate)

    def compute_log_ratio(self, state: HMCState, beta: Array) -> Array:
        """log p(x, z) − log start(z), which is the derivative of the log density in β."""
        return (state.logdensity - self.start.log_prob(state.position)) / beta

    def change_beta(self, state: HMCState, beta: Array, new_beta: Array) -> HMCState:
        """The log density and its gradient are linear in β, so this never calls `log_joint`."""
        at_zero = jax.value_and_grad(self.start.log_prob)(state.position)
        value, gradient = jax.tree.map(
            lambda zero, old: old + (new_beta - beta) / beta * (old - zero),
            at_zero,
            (state.logdensity, state.logdensity_grad),
        )
        return state._replace(logdensity=value, logdensity_grad=gradient)


def _import_hmc() -> Any:
    """Importing BlackJAX starts JAX's backend, after which a process cannot join other hosts."""
    with jax.core.eval_context():  # Its module-level arrays must not become tracers.
        import blackjax
    return blackjax.hmc


def _compute_beta(time: Array, margins: Array) -> Array:
    """The β for which log (β + first margin) / (1 − β + second margin) is linear in time."""
    first, second = margins
    growth = jnp.expm1(time * (jnp.log1p(1 / first) + jnp.log1p(1 / second)))
    beta = first * (1 + second) * growth / (1 + second + first * (1 + growth))
    return jnp.where(time < 1, jnp.minimum(beta, 1), 1)


def _run_chains(key: Key, path: _Path, z: Array, tuning: Tuning, forward: bool) -> Annealed:
    total, logit = path.annealing.temperatures, jax.scipy.special.logit
    if total < 2:
        raise ValueError(f"temperatures is {total}; it must be at least 2.")
    first, direction, moves = (1, 1, total - 1) if forward else (total, -1, total)

    def run_chain(key: Key, z: Array) -> tuple[Array, Array]:
        def take_step(step: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            state, log_weight, accepted = carry
            level = first + direction * step
            times = jnp.array([level, level + direction]) / total
            beta, new_beta = _compute_beta(times, tuning.margins)
            size = jnp.exp(jnp.interp(logit(beta), logit(tuning.betas), jnp.log(tuning.step_sizes)))
            state, acceptance = path.move(jax.random.fold_in(key, step), state, beta, size)
            log_weight += (new_beta - beta) * path.compute_log_ratio(state, beta)
            return path.change_beta(state, beta, new_beta), log_weight, accepted + acceptance

        state = path.init_state(z, _compute_beta(jnp.array(first / total), tuning.margins))
        # The forward chain's initial weight covers the step from β = 0 to its first level.
        log_weight = state.logdensity - path.start.log_prob(z) if forward else jnp.zeros(())
        initial = state, log_weight, jnp.zeros(())
        _, log_weight, accepted = jax.lax.fori_loop(0, moves, take_step, initial)
        # A chain that starts where the density is zero or undefined has zero weight.
        return jnp.where(jnp.isnan(log_weight), -jnp.inf, log_weight), accepted / moves

    log_weights, acceptance = jax.vmap(run_chain)(jax.random.split(key, z.shape[0]), z)
    return Annealed(direction * jax.nn.logmeanexp(log_weights), acceptance.mean())
