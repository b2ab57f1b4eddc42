"""torch.compile(model, backend="convoy"): fuses what surrounds each convolution, and leaves the rest to Inductor.

The passes run on the functional ATen graph, where nothing is changed in place and so any node may be moved or merged.
"""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch._inductor
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.utils._pytree import tree_leaves

from convoy_torch.compiler import concatenation, freezing, fusion, layout, markers

__all__ = ["backend"]

Compiled = Callable[..., Any]

_CONVOLUTIONS = {getattr(torch, f"conv{kind}{rank}d") for kind in ("", "_transpose") for rank in (1, 2, 3)}


def _records_gradients(graph: fx.Graph) -> bool:
    """The grad mode would not tell, since a model may change it inside the graph or have no parameter that learns."""
    values = tree_leaves([node.meta.get("example_value") for node in graph.nodes if node.op != "placeholder"])
    return any(isinstance(value, torch.Tensor) and not value.is_leaf for value in values)


def _compile_for_inference(
    module: fx.GraphModule, inputs: Sequence[Any], frozen: bool, settings: dict[str, Any]
) -> Compiled:
    graph = module.graph
    layout.free_layouts(graph, fusion.convolutions(graph))
    fusion.fuse(graph)
    concatenation.write_slices(graph)
    markers.unmark(graph)
    graph.eliminate_dead_code()
    module.recompile()
    # Inductor would write cached frames straight into the next concatenation, and so hold one for every layer at once.
    settings = {"force_pointwise_cat": concatenation.joins_cached_frames(graph), **settings}
    inductor = functools.partial(torch._inductor.compile, options=settings)
    compiled = freezing.compile_frozen(module, inputs, inductor) if frozen else inductor(module, list(inputs))
    boxed: Compiled = make_boxed_func(compiled)
    return boxed


def backend(
    module: fx.GraphModule, inputs: list[Any], *, mode: str | None = None, options: dict[str, Any] | None = None
) -> Compiled:
    """The option "frozen" promises that parameters and buffers will not change. All others are Inductor's."""
    settings = {**torch._inductor.list_mode_options(mode or "default"), **(options or {})}
    frozen = bool(settings.pop("frozen", False))
    if frozen and settings.get("triton.cudagraphs"):
        raise ValueError(
            "'frozen' keeps filters between calls, which Inductor's CUDA graphs forbid; capture with torch.cuda.graph"
        )

    if _records_gradients(module.graph):
        if any(node.target in _CONVOLUTIONS for node in module.graph.nodes):
            warnings.warn(
                "convoy fuses only for inference, so this graph goes to Inductor as it is, and its convolutions reach "
                "convoy only after enable(). Call the model under torch.no_grad() to fuse.",
                stacklevel=2,
            )
        compiled: Compiled = torch._inductor.compile(module, inputs, options=settings)
        return compiled

    markers.mark(module.graph)
    module.recompile()
    compiler = functools.partial(_compile_for_inference, frozen=frozen, settings=settings)
    return aot_autograd(fw_compiler=compiler)(module, inputs)
