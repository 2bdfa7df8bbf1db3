# mypy: ignore-errors
"""One small convolution in each framework. This file runs in the user's Python, which may be as old as 2.7.

Each function returns the device that held the result, and the result.
"""

import json
import os
import sys

IMAGE = [[[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]]]
FILTER = [[[[1.0, 2.0], [3.0, 4.0]]]]
EXPECTED = [37.0, 47.0, 67.0, 77.0]

# An ONNX model of one node, y = Conv(x, w), so that the onnx package is not needed.
ONNX_MODEL = (
    b"\x08\x04\x3a\x35\x0a\x0f\x0a\x01x\x0a\x01w\x12\x01y\x22\x04Conv\x12\x01g"
    b"\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01\x5a\x09\x0a\x01w\x12\x04\x0a\x02\x08\x01"
    b"\x62\x09\x0a\x01y\x12\x04\x0a\x02\x08\x01\x42\x02\x10\x09"
)


def in_paddle():
    import paddle

    if not hasattr(paddle, "to_tensor"):
        return in_paddle_fluid()
    paddle.utils.run_check()
    paddle.disable_static()
    result = paddle.nn.functional.conv2d(paddle.to_tensor(IMAGE), paddle.to_tensor(FILTER))
    return result.place, result.numpy()


def in_paddle_fluid():
    import numpy
    from paddle import fluid

    place = fluid.CUDAPlace(0) if fluid.is_compiled_with_cuda() else fluid.CPUPlace()
    weights = fluid.initializer.NumpyArrayInitializer(numpy.float32(FILTER))
    image = fluid.layers.data("image", [1, 3, 3])
    output = fluid.layers.conv2d(image, 1, 2, param_attr=fluid.ParamAttr(initializer=weights), bias_attr=False)
    executor = fluid.Executor(place)
    executor.run(fluid.default_startup_program())
    return place, executor.run(feed={"image": numpy.float32(IMAGE)}, fetch_list=[output])[0]


def in_cupy():
    import cupy

    image = cupy.asarray(IMAGE)[0, 0]
    windows = cupy.stack([image[row : row + 2, column : column + 2].ravel() for row in (0, 1) for column in (0, 1)])
    result = windows.dot(cupy.asarray(FILTER).ravel())
    return result.device, result.get()


def in_tensorflow():
    import tensorflow as tf

    if hasattr(tf, "enable_eager_execution"):
        tf.enable_eager_execution()
    result = tf.nn.conv2d(tf.reshape(IMAGE, [1, 3, 3, 1]), tf.reshape(FILTER, [2, 2, 1, 1]), [1, 1, 1, 1], "VALID")
    return result.device, result.numpy()


def in_torch():
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    result = torch.nn.functional.conv2d(torch.tensor(IMAGE, device=device), torch.tensor(FILTER, device=device))
    return result.device, result.view(-1).tolist()


def in_jax():
    import jax
    import numpy

    result = jax.lax.conv(numpy.float32(IMAGE), numpy.float32(FILTER), (1, 1), "VALID")
    return jax.devices()[0].platform, numpy.asarray(result)


def in_onnxruntime():
    import numpy
    import onnxruntime

    session = onnxruntime.InferenceSession(ONNX_MODEL, providers=["CUDAExecutionProvider", "CPUExecutionProvider"])
    result = session.run(None, {"x": numpy.float32(IMAGE), "w": numpy.float32(FILTER)})[0]
    # Asked after the run, since a failure in it switches providers.
    return session.get_providers()[0], result


def in_mxnet():
    import mxnet

    device = mxnet.gpu() if mxnet.context.num_gpus() else mxnet.cpu()
    image, weights = mxnet.nd.array(IMAGE, ctx=device), mxnet.nd.array(FILTER, ctx=device)
    result = mxnet.nd.Convolution(image, weights, kernel=(2, 2), num_filter=1, no_bias=True)
    return result.context, result.asnumpy()


def main(framework, mark):
    # A file such as torch.py in the working folder must not pose as the framework.
    sys.path[:] = [folder for folder in sys.path if folder]
    # Leave the GPU's memory to the programs that are using it.
    os.environ.update(TF_FORCE_GPU_ALLOW_GROWTH="true", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    device, result = globals()["in_" + framework]()
    values = list(getattr(result, "flat", result))
    right = len(values) == len(EXPECTED) and all(abs(values[at] - wanted) < 0.1 for at, wanted in enumerate(EXPECTED))
    sys.stdout.write("\n" + mark + json.dumps({"device": str(device), "right": right}) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
