"""Assigns each example to the training, validation or test split."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from gpvae_jax.data.hashing import hash_buffers
from gpvae_jax.data.source import SPLITS, Rows, Source, select
from gpvae_jax.errors import InputError

SplitRule = Literal["content", "row", "end"]
# An example's label is its split's index in `SPLITS`. A lower label has influenced a model more.
TRAIN, VALID, TEST, UNKNOWN = range(4)
# Runs of format 1 find their splits again through this, so it never changes. RandomState promises
# the same stream in every NumPy release.
_SPLIT_SEED = 20220619
_DUPLICATE_NOTE_THRESHOLD = 0.05


class Assignment(NamedTuple):
    """The hash and label of each example of a run, followed by those of its ancestors' others."""

    hashes: np.ndarray
    labels: np.ndarray

    def find_labels(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest label of each of `hashes`, or `UNKNOWN` for both."""
        order = np.lexsort((self.labels, self.hashes))
        labels = np.append(self.labels[order], np.uint8(UNKNOWN))
        start = np.searchsorted(self.hashes[order], hashes, "left")
        stop = np.searchsorted(self.hashes[order], hashes, "right")
        is_known = stop > start
        return labels[np.where(is_known, start, -1)], labels[np.where(is_known, stop - 1, -1)]

    def extend(self, ancestors: "Assignment") -> "Assignment":
        """This assignment, and what `ancestors` has that it lacks or labels higher."""
        is_kept = ancestors.labels < self.find_labels(ancestors.hashes)[0]
        return Assignment(
            np.concatenate([self.hashes, ancestors.hashes[is_kept]]),
            np.concatenate([self.labels, ancestors.labels[is_kept]]),
        )


def match_edited_examples(hashes: np.ndarray, parent: Assignment) -> Assignment:
    """Finds the examples whose values were edited or rounded since a parent run.

    An unknown example replaces a parent's that has disappeared from the same index, counted from
    the last example that both have.

    Args:
        hashes: those of the examples now.
        parent: the parent's own examples, in their order.

    Returns:
        The hashes of the edited examples, with the labels of those that they replace.
    """
    order, index = np.argsort(parent.hashes), np.arange(len(hashes))
    matches = order[np.searchsorted(parent.hashes, hashes, sorter=order).clip(max=len(order) - 1)]
    is_known = parent.hashes[matches] == hashes
    anchors = np.maximum.accumulate(np.where(is_known, index, -1))
    counterparts = index + np.where(anchors >= 0, (matches - index)[anchors], 0)
    is_removed = np.append(~np.isin(parent.hashes, hashes), False)
    is_edited = ~is_known & is_removed[counterparts.clip(max=len(order))]
    # A smaller data set with no example in common is other data.
    is_edited &= is_known.any() or len(hashes) >= len(order)
    edited, first = np.unique(hashes[is_edited], return_index=True)
    return Assignment(edited, parent.labels[counterparts[is_edited][first]])


def assign_splits(
    source: Source,
    hashes: np.ndarray,
    rule: SplitRule,
    held_out: float,
    ancestors: Assignment | None = None,
) -> np.ndarray:
    """Keeps the splits that a source stores, and draws the others from its training examples.

    Args:
        source: if it has `groups`, each group stays in one split.
        hashes: those of its examples. The rule "row" needs them only with `ancestors`.
        rule: "content" draws by hash, "row" by index, and "end" takes the last examples.
        held_out: the fraction for the test split, and the fraction of the rest for validation.
        ancestors: the assignment of the run whose weights are reused. Its examples keep theirs.

    Returns:
        Each example's label, in the order of `source.split_names`.
    """
    labels = get_stored_labels(source)
    count = int(np.count_nonzero(labels == TRAIN))
    missing = [label for label in (TEST, VALID) if SPLITS[label] not in source.splits]
    if not count:
        raise InputError(f"{source.name} has no training split. Save one in it as x_train.")
    if not missing:
        return labels
    keys, unit_name = np.arange(count, dtype=np.uint64), "examples"
    if source.groups is not None:
        keys = hash_buffers(map(_normalize_group, source.groups.tolist()))
        unit_name = "groups"
    elif rule == "content":
        keys, unit_name = hashes[:count], "distinct examples"
    keys, units, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    if len(keys) <= len(missing):
        raise InputError(
            f"{source.name} has {len(keys)} {unit_name} to train on"
            f"{' (all are identical)' * (len(keys) == 1 < count)}, too few to hold some out. "
            f"It needs at least {len(missing) + 1}"
            + (", or `split_by='row'` if repeats are expected." if len(keys) < count else ".")
        )
    unit_labels = np.full(len(keys), TRAIN, np.uint8)
    for label in missing:
        remaining = np.flatnonzero(unit_labels == TRAIN)
        if rule == "content":
            # Each split uses its own 32 bits of the hash.
            scores = (keys[remaining] >> np.uint64(32 * (label == TEST))).astype(np.uint32) / 2**32
            # A unit that is larger than the whole split would be all that the split measures.
            scores += sizes[remaining] > max(2 * held_out * count, 1)
            selected = _select_lowest(scores, held_out, len(remaining) - 1 - (label != missing[-1]))
        elif rule == "row":
            selected = _select_stratified(len(remaining), held_out)
        else:
            selected = np.arange(len(remaining))[-max(int(held_out * len(remaining)), 1) :]
        unit_labels[remaining[selected]] = label
    if ancestors is not None:
        lowest, highest = ancestors.find_labels(hashes[:count])
        # The rule "row" separates identical examples, so their hash does not tell their split.
        lowest[(lowest != highest) & (rule == "row")] = UNKNOWN
        inherited = np.full(len(keys), UNKNOWN, np.uint8)
        np.minimum.at(inherited, units, lowest)
        # An earlier end is now in the middle, where it is no test of the future.
        is_inherited = inherited < (unit_labels if rule == "end" else UNKNOWN)
        unit_labels[is_inherited] = inherited[is_inherited]
        unit_labels[~np.isin(unit_labels, missing)] = TRAIN
        if absent := [SPLITS[each] for each in (TRAIN, *missing) if each not in unit_labels]:
            raise InputError(
                f"The examples of {source.name} keep their splits from the earlier run, which "
                f"leaves no {absent[0]} split. Add examples, or use that run's `split_by`."
            )
    labels[:count] = unit_labels[units]
    return labels


def get_stored_labels(source: Source) -> np.ndarray:
    """The stored split label of each example of `source`, which is `TRAIN` if it has no splits."""
    names = source.split_names
    labels = np.array([TRAIN if name == "all" else SPLITS.index(name) for name in names], np.uint8)
    return labels.repeat([len(source.splits[name]) for name in names])


def apply_labels(splits: Mapping[str, Rows], labels: np.ndarray) -> dict[str, Rows]:
    """All three splits, from a source's stored `splits` and the labels of `assign_splits`."""
    pool = splits["train" if "train" in splits else "all"]
    return {
        name: splits[name]
        if name in splits and label != TRAIN
        else select(pool, np.flatnonzero(labels[: len(pool)] == label))
        for label, name in enumerate(SPLITS)
    }


def describe_duplicates(source: Source, hashes: np.ndarray, assignment: Assignment) -> list[str]:
    """Reports duplicate examples, which change what a test score means.

    Args:
        source: the data.
        hashes: those of its examples.
        assignment: their labels, followed by those of the examples of earlier runs.

    Returns:
        One note, or none.
    """
    is_test = assignment.labels[: len(hashes)] == TEST
    if leaked := np.count_nonzero(assignment.find_labels(hashes[is_test])[0] == TRAIN):
        return [
            f"{leaked:,} of the {is_test.sum():,} test examples are identical to examples that "
            "the model is trained on, so its test score does not measure unseen ones."
        ]
    duplicate_count = len(hashes) - len(np.unique(hashes))
    if duplicate_count > _DUPLICATE_NOTE_THRESHOLD * len(hashes):
        return [
            f"{duplicate_count:,} of the {len(hashes):,} examples of {source.name} repeat another, "
            "and share its split. If new data would repeat them too, use `split_by='row'`."
        ]
    return []


def draw_fixed_subset(total: int, size: int | None) -> np.ndarray:
    """Draws a random subset that depends only on the arguments.

    Args:
        total: the number of examples.
        size: the maximum size of the subset. None selects all examples.

    Returns:
        The sorted indices.
    """
    return np.sort(np.random.RandomState(_SPLIT_SEED).permutation(total)[:size])


def _normalize_group(group: object) -> bytes:
    """pandas turns the identifier 100 into 100.0 when its column gains a missing value."""
    return str(group).strip().removesuffix(".0").encode()


def _select_lowest(scores: np.ndarray, fraction: float, max_count: int) -> np.ndarray:
    """The indices of the scores below `fraction`, within a factor of two of the expected count."""
    expected = fraction * len(scores)
    count = np.clip(np.count_nonzero(scores < fraction), expected / 2, 2 * expected)
    return np.argsort(scores)[: np.clip(int(count), 1, max_count)]


def _select_stratified(total: int, fraction: float) -> np.ndarray:
    """A random index in each stratum of 1 / `fraction`. Appending preserves earlier strata."""
    stratum_count = max(int(fraction * total + 1e-9), 1)
    edges = np.minimum(np.arange(stratum_count + 1) / fraction + 1e-6, total).astype(int)
    draws = np.random.RandomState(_SPLIT_SEED).random_sample(stratum_count)
    return edges[:-1] + (draws * np.diff(edges)).astype(int)
