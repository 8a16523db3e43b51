"""A scikit-learn estimator for tables."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

import narwhals
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gpvae_jax.runs.settings import LikelihoodName, NetworkName
from gpvae_jax.workflows.estimators import score_rows
from gpvae_jax.workflows.options import EncodeOptions
from gpvae_jax.workflows.predict import decoding
from gpvae_jax.workflows.train.api import train

_MIN_ROWS = 3  # One for each split.


class VAE(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A variational autoencoder of arrays, sparse matrices or DataFrames. NaN is a missing value.

    The parameters from `latent_dim` to `held_out` are those of `gpvae_jax.train`.

    Args:
        latent_dim: the length of the code.
        epochs: the passes over the data.
        method: the method of inference.
        network: the design of the trunk and the decoder.
        likelihood: p(x | z).
        types: by name, the types of columns. Those of an array are named x0, x1 and so on.
        batch_size: the examples in a step.
        learning_rate: the peak of the schedule.
        weight_decay: AdamW's decay.
        kl_weight: the KL's weight in the loss.
        held_out: the fraction of the rows for each of the validation and test splits.
        samples: the importance samples for each row's score.
        refine: the steps that improve each row's posterior.
        random_state: seeds training and `sample`.

    Attributes:
        run_: the trained `Run`, without its data. `gpvae_jax.impute` and `encode` take it.
    """

    def __init__(
        self,
        latent_dim: int | None = None,
        *,
        epochs: int | None = None,
        method: str = "vae",
        network: NetworkName | None = None,
        likelihood: LikelihoodName | None = None,
        types: Mapping[str, str] | None = None,
        batch_size: int = 128,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        kl_weight: float = 1.0,
        held_out: float = 0.1,
        samples: int = 100,
        refine: int = 0,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.latent_dim = latent_dim
        self.epochs = epochs
        self.method = method
        self.network = network
        self.likelihood = likelihood
        self.types = types
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.kl_weight = kl_weight
        self.held_out = held_out
        self.samples = samples
        self.refine = refine
        self.random_state = random_state

    def fit(self, X: Any, y: object = None) -> Self:
        """Trains the model.

        Args:
            X: the rows.
            y: ignored.

        Returns:
            The estimator.
        """
        settings = self.get_params() | {"types": self.types or {}}
        EncodeOptions.check(samples=settings.pop("samples"), refine=settings.pop("refine"))
        seed = _make_seed(settings.pop("random_state"))
        run = train(self._validate(X, reset=True), None, seed=seed, quiet=True, **settings)
        self.run_ = dataclasses.replace(run, dataset=None)
        self._n_features_out = run.settings.latent_dim
        frame = narwhals.from_native(X, eager_only=True) if _is_dataframe(X) else None
        self._backend = None if frame is None else frame.implementation
        self._dtypes = {} if frame is None else {str(k): v for k, v in frame.schema.items()}
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encodes rows.

        Args:
            X: the rows.

        Returns:
            Their posterior means, of shape (rows, latent_dim).
        """
        rows = self._read(X)
        return decoding.compute_mean_codes(self.run_, rows, self.refine)

    def inverse_transform(self, X: ArrayLike) -> Any:
        """Decodes without noise.

        Args:
            X: codes, of shape (rows, latent_dim).

        Returns:
            The modelled columns, as a DataFrame if the estimator was fitted to one.
        """
        check_is_fitted(self)
        return self._to_table(decoding.decode(self.run_, X))

    def score_samples(self, X: Any) -> np.ndarray:
        """Scores rows.

        Args:
            X: the rows.

        Returns:
            For each, a lower bound in nats on the log probability of its observed values.
        """
        rows = self._read(X)
        model, scaling = self.run_.model, self.run_.description.scaling
        return score_rows(model, scaling, rows, self.samples, refine=self.refine).iwae

    def score(self, X: Any, y: object = None) -> float:
        """Scores a table, for model selection among estimators with the same column types.

        Args:
            X: the rows.
            y: ignored.

        Returns:
            The mean of `score_samples`.
        """
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Any:
        """Draws new rows.

        Args:
            n_samples: their number.
            random_state: seeds the draws. The default is the estimator's.

        Returns:
            The modelled columns, as a DataFrame if the estimator was fitted to one.
        """
        check_is_fitted(self)
        seed = _make_seed(self.random_state if random_state is None else random_state)
        return self._to_table(decoding.sample(self.run_, count=n_samples, seed=seed))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def _validate(self, X: Any, reset: bool) -> Any:
        """A DataFrame keeps its text. So does an array of objects, for a model that has some."""
        has_text = not reset and any(
            each.has_text for each in self.run_.description.columns.values()
        )
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=_is_dataframe(X) or has_text,
            accept_sparse="csr",
            ensure_all_finite="allow-nan",
            ensure_min_samples=_MIN_ROWS if reset else 1,
        )

    def _read(self, X: Any) -> Any:
        check_is_fitted(self)
        # A table from `sample` lacks the columns that are not modelled.
        names = self.run_.description.layout.columns
        is_modelled = _is_dataframe(X) and tuple(narwhals.from_native(X).columns) == names
        return self.run_.read(X if is_modelled else self._validate(X, reset=False))[1]["all"]

    def _to_table(self, rows: np.ndarray) -> Any:
        if self._backend is None:
            return rows
        names = self.run_.description.layout.column_names
        columns = dict(zip(names, np.atleast_2d(rows).T.tolist(), strict=True))
        frame = narwhals.from_dict(columns, backend=self._backend)
        casts = [
            frame[name].cast(dtype)
            for name, dtype in self._dtypes.items()
            if name in columns and dtype in (narwhals.Int64, narwhals.Boolean)
            if frame[name].dtype.is_numeric() and (frame[name] == frame[name].round()).all()
        ]
        return frame.with_columns(casts).to_native()


def _is_dataframe(data: Any) -> bool:
    return narwhals.dependencies.is_into_dataframe(data)


def _make_seed(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))
