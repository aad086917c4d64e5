"""A LiteRT graph, written operator by operator into the flatbuffer of its schema."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from multibox.backends.onnx.int8.calibration import Scale
from multibox.detections import Array

SCHEMA_VERSION = 3
OPERATORS = {
    "ADD": ("AddOptions", 2),
    "AVERAGE_POOL_2D": ("Pool2DOptions", 2),
    "CONCATENATION": ("ConcatenationOptions", 2),
    "CONV_2D": ("Conv2DOptions", 3),
    "DEPTHWISE_CONV_2D": ("DepthwiseConv2DOptions", 3),
    "DEQUANTIZE": (None, 2),
    "DIV": ("DivOptions", 1),
    "LOG": (None, 1),
    "LOGISTIC": (None, 2),
    "MAX_POOL_2D": ("Pool2DOptions", 2),
    "MAXIMUM": (None, 2),
    "MEAN": ("ReducerOptions", 2),
    "MUL": ("MulOptions", 2),
    "PAD": (None, 2),
    "QUANTIZE": (None, 1),
    "RESHAPE": (None, 1),
    "RESIZE_BILINEAR": ("ResizeBilinearOptions", 3),
    "RESIZE_NEAREST_NEIGHBOR": ("ResizeNearestNeighborOptions", 2),
    "SLICE": (None, 2),
    "SOFTMAX": ("SoftmaxOptions", 2),
    "SUB": ("SubOptions", 2),
}
"""Each operator's table of options in the schema, and the version that a runtime needs of it."""


@dataclass(frozen=True)
class Tensor:
    """A tensor's number in its graph. One with a `scale` holds bytes. Maps have channels last."""

    index: int
    shape: tuple[int, ...]
    scale: Scale | None = None


class Graph:
    """Collects tensors and operators, in the order in which they run."""

    def __init__(self) -> None:
        self._body = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = [schema.BufferT()]  # The first one stands for no data.
        self._codes: dict[str, Any] = {}

    def tensor(
        self,
        shape: Sequence[int],
        scale: Scale | None = None,
        name: str = "",
        unsigned: bool = False,
    ) -> Tensor:
        """One that is computed, in float32 or, with a scale, in bytes."""
        if scale is None:
            return Tensor(self._declare(shape, "float32", name), tuple(shape))
        dtype, zero = ("uint8", int(scale.zero)) if unsigned else ("int8", int(scale.zero) - 128)
        return Tensor(self._declare(shape, dtype, name, scale.step, zero), tuple(shape), scale)

    def constant(self, values: Array, steps: Array | None = None, axis: int = 0) -> Tensor:
        """One that is stored. Quantised values have a step for each entry along `axis`."""
        index = self._declare(values.shape, values.dtype.name, "", steps, axis=axis)
        self._body.tensors[index].buffer = self._buffer(values.tobytes())
        return Tensor(index, values.shape)

    def add(
        self,
        operator: str,
        inputs: Sequence[Tensor | Array],
        shape: Sequence[int] | None = None,
        scale: Scale | None = None,
        **options: Any,
    ) -> Tensor:
        """Append an operator, and give its output. That has the first input's shape by default.

        An array among the inputs becomes a constant.
        """
        sources = [each if isinstance(each, Tensor) else self.constant(each) for each in inputs]
        output = self.tensor(shape or sources[0].shape, scale)
        table, version = OPERATORS[operator]
        code = getattr(schema.BuiltinOperator, operator)
        # Older runtimes read the operator's number from the deprecated field.
        declared = schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)
        declared.version = version
        node = self._append(operator, declared, sources, [output])
        if table:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, table)
            node.builtinOptions = getattr(schema, f"{table}T")(**options)
        return output

    def add_custom(
        self, operator: str, inputs: Sequence[Tensor], outputs: Sequence[Tensor], **options: Any
    ) -> None:
        """Append an operator that runtimes know by its name."""
        code = schema.BuiltinOperator.CUSTOM
        declared = schema.OperatorCodeT(code, customCode=operator, builtinCode=code)
        node = self._append(operator, declared, inputs, outputs)
        node.customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        """The same values in another shape."""
        return self.add("RESHAPE", [x, np.array(shape, np.int32)], shape, x.scale)

    def pad(self, x: Tensor, margins: Sequence[tuple[int, int]]) -> Tensor:
        """With zeros before and after each axis."""
        shape = [length + sum(margin) for length, margin in zip(x.shape, margins, strict=True)]
        return self.add("PAD", [x, np.array(margins, np.int32)], shape, x.scale)

    def in_float(self, x: Tensor) -> Tensor:
        """The tensor itself, unless it holds bytes."""
        return x if x.scale is None else self.add("DEQUANTIZE", [x])

    def rename(self, x: Tensor, name: str) -> None:
        """Give a tensor a name by which a runtime can find it."""
        self._body.tensors[x.index].name = name

    def serialise(self, source: Tensor, outputs: Sequence[Tensor], metadata: bytes) -> bytes:
        """The flatbuffer, with this input and these outputs."""
        self._body.inputs, self._body.outputs = [source.index], [each.index for each in outputs]
        model = schema.ModelT(
            version=SCHEMA_VERSION,
            operatorCodes=list(self._codes.values()),
            subgraphs=[self._body],
            description="multibox",
            buffers=self._buffers,
            metadata=[schema.MetadataT("TFLITE_METADATA", self._buffer(metadata))],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _declare(
        self,
        shape: Sequence[int],
        dtype: str,
        name: str,
        steps: Array | None = None,
        zero: int = 0,
        axis: int = 0,
    ) -> int:
        index, kind = len(self._body.tensors), getattr(schema.TensorType, dtype.upper())
        tensor = schema.TensorT(list(shape), kind, name=name or str(index))
        if steps is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=steps.astype(np.float32).ravel(),
                zeroPoint=np.full(steps.size, zero, np.int64),
                quantizedDimension=axis,
            )
        self._body.tensors.append(tensor)
        return index

    def _buffer(self, content: bytes) -> int:
        self._buffers.append(schema.BufferT(np.frombuffer(content, np.uint8)))
        return len(self._buffers) - 1

    def _append(
        self, operator: str, code: Any, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> Any:
        self._codes.setdefault(operator, code)
        numbers = ([each.index for each in tensors] for tensors in (inputs, outputs))
        node = schema.OperatorT(list(self._codes).index(operator), *numbers)
        self._body.operators.append(node)
        return node
