"""Has layers write straight into the concatenation that their results were going to be copied to."""

import itertools
import operator

import torch
from torch import fx

from convoy_torch.compiler import fusion, layers, layout

aten = torch.ops.aten


def _is_along_channels(node: fx.Node, position: int) -> bool:
    """`position` is that of the argument `dim`, whose default is 0."""
    value = node.meta["val"]
    axes = (value[0] if isinstance(value, (list, tuple)) else value).dim()
    return len(node.args) > position and node.args[position] in (1, 1 - axes)


def _with_splits_undone(pieces: list[fx.Node]) -> list[fx.Node]:
    """Replaces all the parts of a split, where they stand in order, by what was split. YOLO's blocks do that."""
    for start, piece in enumerate(pieces):
        split = piece.all_input_nodes[0] if piece.target is operator.getitem else None
        if split and split.target in (aten.split.Tensor, aten.split_with_sizes.default):
            parts = [(operator.getitem, (split, index)) for index in range(len(split.meta["val"]))]
            end = start + len(parts)
            if _is_along_channels(split, 2) and [(one.target, one.args) for one in pieces[start:end]] == parts:
                return _with_splits_undone([*pieces[:start], split.all_input_nodes[0], *pieces[end:]])
    return pieces


def _can_write_slice(piece: fx.Node, cat: fx.Node) -> bool:
    return (
        piece.target is layers.layer
        and "concatenation" not in piece.kwargs
        and piece.meta["val"].dtype == cat.meta["val"].dtype
        and not any(user.target is layout.in_order for user in piece.users)  # That user is promised its own storage.
    )


def joins_cached_frames(graph: fx.Graph) -> bool:
    """Whether a layer reads a concatenation along a spatial axis, as a causal decoder's do."""
    inputs = [fusion.fields_of(layer)["input"] for layer in fusion.all_layers(graph)]
    return any(x.target is aten.cat.default and len(x.args) > 1 and x.args[1] % x.meta["val"].dim() > 1 for x in inputs)


def write_slices(graph: fx.Graph) -> None:
    for cat in graph.find_nodes(op="call_function", target=aten.cat.default):
        if not _is_along_channels(cat, 1):
            continue
        pieces = _with_splits_undone(list(cat.args[0]))
        shapes = [piece.meta["val"].shape for piece in pieces]
        if not all(len(shape) == cat.meta["val"].dim() and isinstance(shape[1], int) for shape in shapes):
            continue
        *starts, channels = itertools.accumulate((shape[1] for shape in shapes), initial=0)
        writers = {piece: start for start, piece in zip(starts, pieces, strict=True) if _can_write_slice(piece, cat)}
        if not writers:
            continue
        first = min(writers)  # Nodes compare by their place in the graph.
        with graph.inserting_before(first):
            buffer = graph.call_function(layers.empty_concatenation, (fusion.fields_of(first), channels))
        for writer, start in writers.items():
            writer.kwargs = {**writer.kwargs, "concatenation": buffer, "first_channel": start}
        others = [(start, piece) for start, piece in zip(starts, pieces, strict=True) if writers.get(piece) != start]
        cat.target, cat.args = layers.concatenated, (buffer, list(writers), others)
