"""The operators that compute an operator's gradients."""

from archmodels.workloads.operators import Attention, Gemm, Operator, Vector

GRADIENT_OPS = 2.0  # a vector operator's gradient recomputes its value and then applies the chain rule


def backward(operator: Operator) -> list[Operator]:
    """For an operator before fusion. A gradient is as wide as the activation that it belongs to."""
    shape, name = operator.shape, operator.name
    gradient = operator._replace(name=f"{name}.backward", follows_producer=False)
    if isinstance(shape, Gemm):
        # dA[m,k] = dC[m,n] W^T[n,k]; a convolution's windows are summed back into its pixels as they leave.
        to_input = shape._replace(n=shape.k, k=shape.n, window_share=1.0)
        to_input = to_input._replace(output_bytes=shape.input_bytes * shape.window_share)
        # dW[k,n] = A^T[k,m] dC[m,n]
        to_weights = shape._replace(m=shape.k, k=shape.m, weight_bytes=shape.input_bytes, has_parameters=0.0)
        return [
            gradient._replace(name=f"{name}.input_gradient", shape=to_input),
            gradient._replace(name=f"{name}.weight_gradient", shape=to_weights),
        ]
    if isinstance(shape, Attention):
        return [gradient._replace(shape=shape._replace(backward=1.0, cached=0.0))]
    if isinstance(shape, Vector):
        # It reads the saved input and the output's gradient, and writes the input's.
        sizes = {"side_bytes": shape.output_bytes, "output_bytes": shape.input_bytes}
        return [gradient._replace(shape=shape._replace(ops=shape.ops * GRADIENT_OPS, **sizes))]
    return [gradient._replace(shape=shape._replace(updates=1.0))]
