"""Finds the examples and their splits among the named arrays of an `.npz` file or a mapping."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gpvae_jax.data.source import SPLIT_BY_ALIAS, SPLITS, ReadOptions, Source, format_names
from gpvae_jax.errors import InputError

Shapes = Mapping[str, tuple[int, ...] | None]
# What remains of a key without its split, in order of precedence.
_EXAMPLE_STEMS = ("x", "images", "image", "imgs", "features", "data", "")
_LABEL_STEMS = ("y", "label", "labels", "target", "targets")
_SPLIT_ALIAS = re.compile("|".join(sorted(SPLIT_BY_ALIAS, key=len, reverse=True)))


def read_mapping(
    arrays: Mapping[str, Any],
    shapes: Shapes,
    name: str,
    options: ReadOptions,
    read_value: Callable[[Any, str, ReadOptions], Source],
) -> Source:
    """Reads the arrays that hold examples, and names the others in a note.

    Args:
        arrays: the values, of which only those that are used are accessed.
        shapes: the shape of each value, where it is known.
        name: the name of the mapping in messages.
        options: passed to `read_value`.
        read_value: `(value, its name, options)` to a source without splits.

    Returns:
        The source.
    """
    keys = _find_example_keys({k: v for k, v in shapes.items() if k != options.group_by}, name)
    (first_split, first_key), *others = keys.items()
    has_group_array = options.group_by in arrays
    value_options = dataclasses.replace(options, group_by=None) if has_group_array else options
    source = read_value(arrays[first_key], f"{name} ({first_key})", value_options)
    splits = {first_split: source.splits["all"]}
    # DataFrames of the other splits are matched to the first one's columns by name.
    names = source.columns or source.positional_columns or ()
    value_options = dataclasses.replace(
        options,
        columns=options.columns or source.columns,
        is_category={each: i in source.labels for i, each in enumerate(options.columns or names)},
        group_by=None,
    )
    for split, key in others:
        splits[split] = read_value(arrays[key], f"{name} ({key})", value_options).splits["all"]
    groups = source.groups
    if options.group_by is not None and has_group_array:
        groups = np.asarray(arrays[options.group_by])
        if groups.shape != (len(splits[first_split]),):
            raise InputError(
                f"`group_by={options.group_by!r}` has shape {groups.shape}, but needs one value "
                f"for each of the {len(splits[first_split]):,} examples in {first_key}."
            )
    unused = [str(key) for key in shapes if key not in (*keys.values(), options.group_by)]
    return dataclasses.replace(
        source,
        name=name,
        splits=splits,
        passthrough_columns=source.passthrough_columns if first_split == "all" else {},
        cells=source.cells if first_split == "all" else {},
        groups=groups,
        notes=source.notes + (f"Arrays that are not used: {format_names(unused)}.",) * bool(unused),
    )


def _find_example_keys(shapes: Shapes, name: str) -> dict[str, str]:
    """The key of each split, with the training split first."""
    keys_by_stem: dict[str, dict[str, str]] = {}
    for key in shapes:
        alias = _SPLIT_ALIAS.search(text := str(key).lower())
        stem = _SPLIT_ALIAS.sub("", text, count=1).strip("_- .")
        keys_by_stem.setdefault(stem, {})[SPLIT_BY_ALIAS[alias[0]] if alias else "all"] = key
    stems = [stem for stem in _EXAMPLE_STEMS if stem in keys_by_stem]
    if not stems:
        stems = [
            stem
            for stem, keys in keys_by_stem.items()
            if len(shapes) == 1
            or (stem not in _LABEL_STEMS and all(len(shapes[k] or ()) > 1 for k in keys.values()))
        ]
        if len(stems) != 1:
            raise InputError(
                f"{name} holds {', '.join(map(str, shapes)) or 'nothing'}, and it is not clear "
                "which are the examples. Save them as x, or as x_train, x_valid and x_test."
            )
    keys = keys_by_stem[stems[0]]
    if len(shapes) == 1 and stems[0] != "x":
        return {"all": next(iter(shapes))}
    if len(keys) > 1 and "all" in keys:
        keys = {"train": keys.pop("all")} | keys
    return {split: keys[split] for split in ("all", *SPLITS) if split in keys}
