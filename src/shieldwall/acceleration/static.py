"""Whether a model launches the same kernels for every input of one shape, so that a GPU can replay it."""

import copy
from operator import attrgetter

from torch import Tensor, fx, nn

from shieldwall.acceleration import has_hooks
from shieldwall.acceleration.fusion import Bias

# Operations that never wait for a value, or copy from the host.
OPERATIONS = {
    *("add", "iadd", "sub", "mul", "truediv", "div", "neg", "cat", "pad", "clamp", "mean", "amax", "contiguous"),
    *("relu", "gelu", "silu", "tanh", "sigmoid", "softmax", "log_softmax"),
    *("max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"),
    *("flatten", "reshape", "view", "permute", "transpose", "size", "getattr"),
}
STOCK = {"activation", "batchnorm", "conv", "dropout", "flatten", "linear", "normalization", "padding", "pooling"}


def is_static(module: nn.Module) -> bool:
    """In eval mode. False wherever there is doubt."""
    if has_hooks(module):
        return False
    if type(module) in (nn.Sequential, Bias):
        return all(map(is_static, module.children()))
    if fx.Tracer().is_leaf_module(module, ""):
        return type(module).__module__.rpartition(".")[2] in STOCK
    try:
        traced = module if isinstance(module, fx.GraphModule) else fx.symbolic_trace(copy.copy(module))
    except Exception:  # `forward` is the user's code, run on stand-ins for tensors
        return False
    return all(_is_static_node(traced, node) for node in traced.graph.nodes)


def _is_static_node(traced: fx.GraphModule, node: fx.Node) -> bool:
    match node.op:
        case "call_module":
            return is_static(traced.get_submodule(str(node.target)))
        case "get_attr":
            value = attrgetter(str(node.target))(traced)
            return isinstance(value, Tensor) and not value.is_cpu
        case "call_function" | "call_method":
            name = getattr(node.target, "__name__", node.target)
            return name in OPERATIONS or (name == "getitem" and isinstance(node.args[1], int))
    return True
