"""Translates a traced JAX function to an ONNX graph, for the primitives that the backbones use.

jax2onnx, the general converter, cannot be installed with the required versions of JAX and Orbax.
"""

import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import jax
import numpy as np
import onnx
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from onnx import helper, numpy_helper

_OPSET_VERSION = 18
_IR_VERSION = 8
_ELEMENTWISE_OP_TYPES = {
    "add": "Add",
    "sub": "Sub",
    "mul": "Mul",
    "div": "Div",
    "max": "Max",
    "neg": "Neg",
    "exp": "Exp",
    "pow": "Pow",
    "sqrt": "Sqrt",
    "ge": "GreaterOrEqual",
    "stop_gradient": "Identity",
    "copy": "Identity",
}
_REDUCTION_OP_TYPES = {"reduce_sum": "ReduceSum", "reduce_max": "ReduceMax"}
_TO_NCHW = (0, 3, 1, 2)
_TO_NHWC = (0, 2, 3, 1)

_Value = str | Array | np.ndarray | np.generic | Sequence[int]
"""The name of a tensor in the graph, or a constant."""


def _get_type(atom: Var | Literal) -> ShapedArray:
    return cast(ShapedArray, atom.aval)


class _GraphBuilder:
    """Accumulates the nodes and constants of a graph whose only input is `input_name`.

    Each method that adds nodes returns the name of its output tensor.
    """

    def __init__(self, input_name: str) -> None:
        self.input_name = input_name
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple[np.dtype, tuple[int, ...], bytes], onnx.TensorProto] = {}

    def get_tensor_name(self, value: _Value) -> str:
        """Returns the name of `value`. A constant is registered once, however often it is used."""
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        tensor = numpy_helper.from_array(array, f"constant{len(self.constants)}")
        return self.constants.setdefault((array.dtype, array.shape, array.tobytes()), tensor).name

    def add_node(
        self, op_type: str, *inputs: _Value, output_name: str | None = None, **attributes: Any
    ) -> str:
        output_name = output_name or f"tensor{len(self.nodes)}"
        input_names = [self.get_tensor_name(value) for value in inputs]
        self.nodes.append(helper.make_node(op_type, input_names, [output_name], **attributes))
        return output_name

    def add_shape(self, dimensions: Sequence[object]) -> str:
        """Adds a shape tensor. A symbolic dimension is the batch size of the graph's input."""
        entries: list[_Value] = [
            [size] if isinstance(size, int) else self.add_node("Shape", self.input_name, end=1)
            for size in dimensions
        ]
        return self.add_node("Concat", *entries, axis=0)

    def add_nchw_node(self, op_type: str, x: _Value, *operands: _Value, **attributes: Any) -> str:
        """Adds an NCHW operator for NHWC `x`. onnxruntime cancels consecutive transposes."""
        x = self.add_node("Transpose", x, perm=_TO_NCHW)
        y = self.add_node(op_type, x, *operands, **attributes)
        return self.add_node("Transpose", y, perm=_TO_NHWC)

    def translate_jaxpr(self, closed_jaxpr: ClosedJaxpr, inputs: Sequence[_Value]) -> list[_Value]:
        """Returns the outputs of `closed_jaxpr`. Equations of constants are evaluated now."""
        jaxpr = closed_jaxpr.jaxpr
        values: dict[Var, _Value] = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*closed_jaxpr.consts, *inputs], strict=True)
        )

        def read_value(atom: Var | Literal) -> _Value:
            if isinstance(atom, Literal):
                return np.asarray(atom.val, _get_type(atom).dtype)
            return values[atom]

        for equation in jaxpr.eqns:
            operands = [read_value(atom) for atom in equation.invars]
            output_shape = _get_type(equation.outvars[0]).shape
            has_static_shape = all(isinstance(size, int) for size in output_shape)
            if inner_jaxpr := equation.params.get("jaxpr") or equation.params.get("call_jaxpr"):
                results = self.translate_jaxpr(inner_jaxpr, operands)
            elif has_static_shape and not any(isinstance(operand, str) for operand in operands):
                result = equation.primitive.bind(*operands, **equation.params)
                results = result if equation.primitive.multiple_results else [result]
            else:
                results = [self.translate_equation(equation, *operands)]
            values.update(zip(equation.outvars, results, strict=True))
        return [read_value(atom) for atom in jaxpr.outvars]

    def translate_equation(self, equation: JaxprEqn, x: _Value, *operands: _Value) -> str:
        """Adds the nodes of one primitive, whose first operand is `x`."""
        add_node, params, output = self.add_node, equation.params, _get_type(equation.outvars[0])
        output_type = helper.np_dtype_to_tensor_dtype(output.dtype)
        match primitive := equation.primitive.name:
            case _ if primitive in _ELEMENTWISE_OP_TYPES:
                return add_node(_ELEMENTWISE_OP_TYPES[primitive], x, *operands)
            case _ if primitive in _REDUCTION_OP_TYPES:
                return add_node(_REDUCTION_OP_TYPES[primitive], x, params["axes"], keepdims=0)
            case "rsqrt":
                return add_node("Reciprocal", add_node("Sqrt", x))
            case "square":
                return add_node("Mul", x, x)
            case "erfc":
                return add_node("Sub", np.float32(1), add_node("Erf", x))
            case "select_n":
                return add_node("Where", x, *operands[::-1])
            case "convert_element_type":
                return add_node("Cast", x, to=output_type)
            case "argmax":
                indices = add_node("ArgMax", x, axis=params["axes"][0], keepdims=0)
                return add_node("Cast", indices, to=output_type)
            case "reshape" | "squeeze":
                shape = [size if isinstance(size, int) else -1 for size in output.shape]
                return add_node("Reshape", x, shape)
            case "transpose":
                return add_node("Transpose", x, perm=params["permutation"])
            case "concatenate":
                return add_node("Concat", x, *operands, axis=params["dimension"])
            case "stack":
                axis = params["axis"]
                expanded = (add_node("Unsqueeze", value, [axis]) for value in (x, *operands))
                return add_node("Concat", *expanded, axis=axis)
            case "broadcast_in_dim":
                kept_axes = params["broadcast_dimensions"]
                if new_axes := [axis for axis in range(output.ndim) if axis not in kept_axes]:
                    x = add_node("Unsqueeze", x, new_axes)
                return add_node("Expand", x, self.add_shape(output.shape))
            case "slice":
                starts, ends = params["start_indices"], self.add_shape(params["limit_indices"])
                strides = params["strides"] or [1] * output.ndim
                return add_node("Slice", x, starts, ends, range(output.ndim), strides)
            case "rev":
                return add_node("Slice", x, [-1], [-(2**62)], params["dimensions"], [-1])
            case "dot_general":
                return self.translate_dot_general(equation, x, *operands)
            case "conv_general_dilated":
                return self.add_nchw_node(
                    "Conv",
                    x,
                    np.asarray(operands[0]).transpose(3, 2, 0, 1),
                    strides=params["window_strides"],
                    pads=np.transpose(params["padding"]).ravel().tolist(),
                    group=params["feature_group_count"],
                )
            case "reduce_window_max":
                return self.add_nchw_node(
                    "MaxPool",
                    x,
                    kernel_shape=params["window_dimensions"][1:3],
                    strides=params["window_strides"][1:3],
                    pads=np.transpose(params["padding"][1:3]).ravel().tolist(),
                )
        raise NotImplementedError(f"The JAX primitive '{primitive}' has no ONNX translation.")

    def translate_dot_general(self, equation: JaxprEqn, lhs: _Value, rhs: _Value) -> str:
        """Adds a MatMul for a product with a matrix, and otherwise an Einsum."""
        contracted_axes, batch_axes = (
            list(zip(*axes, strict=True)) for axes in equation.params["dimension_numbers"]
        )
        lhs_rank, rhs_rank = (_get_type(atom).ndim for atom in equation.invars)
        if (contracted_axes, batch_axes, rhs_rank) == ([(lhs_rank - 1, 0)], [], 2):
            return self.add_node("MatMul", lhs, rhs)
        lhs_labels = list(string.ascii_lowercase[:lhs_rank])
        rhs_labels = list(string.ascii_lowercase[-rhs_rank:])
        for lhs_axis, rhs_axis in contracted_axes + batch_axes:
            rhs_labels[rhs_axis] = lhs_labels[lhs_axis]
        output_labels = [lhs_labels[lhs_axis] for lhs_axis, _ in batch_axes]
        output_labels += [label for label in lhs_labels if label not in rhs_labels]
        output_labels += [label for label in rhs_labels if label not in lhs_labels]
        subscripts = "{},{}->{}".format(*map("".join, (lhs_labels, rhs_labels, output_labels)))
        return self.add_node("Einsum", lhs, rhs, equation=subscripts)


def _make_value_info(name: str, spec: jax.ShapeDtypeStruct) -> onnx.ValueInfoProto:
    shape = [size if isinstance(size, int) else str(size) for size in spec.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(spec.dtype), shape)


def convert_to_onnx(
    function: Callable[[Array], dict[str, Array]],
    input_name: str,
    input_spec: jax.ShapeDtypeStruct,
    metadata: Mapping[str, str],
) -> bytes:
    """Returns `function` as a serialised ONNX model.

    Args:
        function: The keys of its result become the names of the outputs.
        input_name: The name of the input.
        input_spec: The input's type. Its first dimension, the batch size, is symbolic.
        metadata: Stored as the model's properties.
    """
    jaxpr, output_specs = jax.make_jaxpr(function, return_shape=True)(input_spec)
    output_names = sorted(output_specs)  # JAX flattens a dictionary in this order.
    builder = _GraphBuilder(input_name)
    for name, value in zip(output_names, builder.translate_jaxpr(jaxpr, [input_name]), strict=True):
        builder.add_node("Identity", value, output_name=name)
    graph = helper.make_graph(
        builder.nodes,
        "semisup",
        inputs=[_make_value_info(input_name, input_spec)],
        outputs=[_make_value_info(name, output_specs[name]) for name in output_names],
        initializer=list(builder.constants.values()),
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OPSET_VERSION)],
        ir_version=_IR_VERSION,
        producer_name="semisup",
    )
    helper.set_model_props(model, dict(metadata))
    onnx.checker.check_model(model)
    return model.SerializeToString()
