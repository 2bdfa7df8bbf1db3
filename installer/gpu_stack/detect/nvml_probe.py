"""Run as a child process: prints what NVML knows, in the form of `nvidia-smi -q`.

Each line is written at once, so that what was learnt before a crash or a hang is kept.
"""

import sys
from contextlib import suppress


def main() -> None:
    import pynvml

    try:
        pynvml.nvmlInit()
        _say(f"Driver Version : {pynvml.nvmlSystemGetDriverVersion()}")
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        _say(f"Failed to initialize NVML: {error}")
        return
    with suppress(pynvml.NVMLError):  # Old drivers lack this function.
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        _say(f"CUDA Version : {cuda // 1000}.{cuda % 1000 // 10}")
    if not count:
        _say("No devices were found")
    for index in range(count):
        try:
            device = pynvml.nvmlDeviceGetHandleByIndex(index)
            _say(f"Product Name : {pynvml.nvmlDeviceGetName(device)}")
        except pynvml.NVMLError as error:
            _say(f"Unable to determine the device handle for GPU {index}: {error}")
            continue
        except UnicodeDecodeError:  # Driver 555 under WSL returns garbage for the name.
            _say("Product Name : N/A")
        with suppress(pynvml.NVMLError):
            _say("Compute Capability : {}.{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(device)))
        with suppress(pynvml.NVMLError, UnicodeDecodeError):
            _say(f"GPU UUID : {pynvml.nvmlDeviceGetUUID(device)}")


def _say(line: str) -> None:
    sys.stdout.buffer.write(f"{line}\n".encode())
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    try:
        main()
    except OSError as crash:  # On Windows, ctypes turns an access violation into this.
        _say(f"NVML crashed: {crash}")
