"""Stand-ins for NVML and nvidia-smi, compiled from C. Variables tell them what to answer and how to fail."""

from tests.support.compile import compile_c
from tests.support.requirements import ON_WINDOWS

NVML_NAME = "nvml.dll" if ON_WINDOWS else "libnvidia-ml.so.1"
SMI_NAME = "nvidia-smi.exe" if ON_WINDOWS else "nvidia-smi"

_COMMON = r"""
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *setting(const char *name) { const char *value = getenv(name); return value ? value : ""; }

static void fail_as(const char *how) {
    fflush(stdout);
    if (!strcmp(how, "hang")) sleep(60);
#ifdef _WIN32
    if (!strcmp(how, "crash")) _exit(0xC0000005);
#else
    if (!strcmp(how, "crash")) raise(SIGKILL);
#endif
}
"""

_NVML = r"""
static const struct { const char *name; int major, minor; } gpus[] = {
    {"NVIDIA GeForce RTX 4090", 8, 9}, {"NVIDIA Model Of Next Year", 13, 1}};

int nvmlInitWithFlags(unsigned flags) { fail_as(setting("NVML_INIT")); return atoi(setting("NVML_INIT")); }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, "580.95.05"); return 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 13020; return atoi(setting("NVML_CUDA")); }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = (void *)(size_t)(index + 1);
    if (index == 1) fail_as(setting("NVML_SECOND_GPU"));
    return index == 1 ? atoi(setting("NVML_SECOND_GPU")) : 0;
}
int nvmlDeviceGetName(size_t device, char *text, unsigned size) {
    strcpy(text, *setting("NVML_GARBLED") ? "\xf8\x95" : gpus[device - 1].name);
    return 0;
}
int nvmlDeviceGetUUID(size_t device, char *text, unsigned size) {
    sprintf(text, "GPU-%d0000000-1111-2222-3333-444444444444", (int)device);
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(size_t device, int *major, int *minor) {
    *major = gpus[device - 1].major;
    *minor = gpus[device - 1].minor;
    return 0;
}
"""

_SMI = r"""
int main(int count, char **arguments) {
    puts(setting(count == 1 ? "SMI_TABLE" : !strcmp(arguments[1], "-L") ? "SMI_LIST" : "SMI_QUERY"));
    if (count == 1) fail_as(setting("SMI_END"));
    return 0;
}
"""


def build_driver_tools(folder):
    compile_c(_COMMON + _NVML, folder / NVML_NAME)
    compile_c(_COMMON + _SMI, folder / SMI_NAME, shared=False)
    return folder
