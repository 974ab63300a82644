"""Finds the runs of fusible layers in any module, whether it lists them or calls them in `forward`."""

import copy
import logging
from collections.abc import Iterator
from itertools import groupby

from torch import fx, nn

from shieldwall.acceleration.fusion import FUSIBLE, fuse

log = logging.getLogger(__name__)


def rewrite(module: nn.Module, kernels: bool) -> nn.Module:
    """A copy of `module`, which must have no hooks, with its runs of layers fused."""
    parts: list[nn.Module] = []
    for fusible, run in groupby(_layers(module), key=lambda layer: type(layer) in FUSIBLE):
        if fusible:
            parts.append(fuse(list(run), kernels))
        else:
            parts += [_rewrite_forward(copy.deepcopy(layer).eval(), kernels) for layer in run]
    return parts[0] if len(parts) == 1 else nn.Sequential(*parts)


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.Sequential) and type(module).forward is nn.Sequential.forward:
        for child in module:
            yield from _layers(child)
    else:
        yield module


def _rewrite_forward(module: nn.Module, kernels: bool) -> nn.Module:
    if fx.Tracer().is_leaf_module(module, "") or not any(type(part) in FUSIBLE for part in module.modules()):
        return module
    try:
        # Tracing leaves proxies in any attribute that `forward` assigns, so it gets a shallow copy.
        traced = fx.symbolic_trace(copy.copy(module))
    except Exception as error:  # `forward` is the user's code, run on stand-ins for tensors
        log.debug("%s cannot be traced (%s), so only its parts are fused.", type(module).__name__, error)
        for name, child in list(module.named_children()):
            setattr(module, name, rewrite(child, kernels) if type(child) not in FUSIBLE else child)
        return module
    for run in _runs(traced):
        name = f"fused_{run[0][0].name}"
        traced.add_submodule(name, fuse([layer for _, layer in run], kernels))
        with traced.graph.inserting_after(run[-1][0]):
            run[-1][0].replace_all_uses_with(traced.graph.call_module(name, run[0][0].args[:1]))
        for node, _ in reversed(run):
            traced.graph.erase_node(node)
    for node in traced.graph.find_nodes(op="call_method", target="view"):
        node.target = "reshape"  # channels-last tensors have no flat view
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _runs(traced: fx.GraphModule) -> list[list[tuple[fx.Node, nn.Module]]]:
    """Each run begins at a layer with weights, and every value inside it is used exactly once."""
    runs: dict[object, list[tuple[fx.Node, nn.Module]]] = {}
    for node in traced.graph.nodes:
        if (layer := _as_layer(traced, node)) is None:
            continue
        if node.args[0] in runs and len(node.args[0].users) == 1:
            runs[node] = [*runs.pop(node.args[0]), (node, layer)]
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            runs[node] = [(node, layer)]
    return list(runs.values())


def _as_layer(traced: fx.GraphModule, node: fx.Node) -> nn.Module | None:
    if not node.args or node.all_input_nodes != [node.args[0]]:
        return None
    if node.op == "call_module":
        layer = traced.get_submodule(str(node.target))
        return layer if type(layer) in FUSIBLE else None
    match getattr(node.target, "__name__", node.target):
        case "relu" | "relu_":
            return nn.ReLU()
        case "dropout" | "dropout2d" if node.kwargs.get("training") is False:
            return nn.Identity()
        case "flatten" if node.args[1:] == (1,) and not node.kwargs:
            return nn.Flatten()
        case "max_pool2d":
            return nn.MaxPool2d(*node.args[1:], **node.kwargs)  # type: ignore[arg-type]
    return None
