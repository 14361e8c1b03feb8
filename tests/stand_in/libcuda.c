/* A stand-in for NVIDIA's driver. It keeps each thread's contexts, refuses what needs one where
 * there is none, and hands the rest to `hook`. With no hook a launch does nothing, and costs as
 * little. A card's primary context is its number plus 1, and any other is PRIVATE more. */

#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

int (*hook)(const char *name, const uint64_t *arguments, int count);
int cards = 2;

enum { PRIVATE = 16 };

static pid_t process;
static __thread uintptr_t contexts[16];
static __thread int depth;

int current_context(void) { return depth ? (int)contexts[depth - 1] : 0; }

int current_card(void) { return current_context() % PRIVATE - 1; }

#define W(value) (uint64_t)(value)
#define ASK(name, ...)                                                      \
  const uint64_t words[] = {__VA_ARGS__};                                   \
  return hook ? hook(name, words, sizeof words / sizeof *words) : CUDA_SUCCESS
#define ASK_IN_CONTEXT(...)                      \
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT; \
  ASK(__VA_ARGS__)

CUresult cuInit(unsigned flags) {
  process = getpid();
  return cards ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
  switch (error) {
    case CUDA_ERROR_NO_DEVICE: *text = "no CUDA-capable device is detected"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *text = "out of memory"; break;
    case CUDA_ERROR_INVALID_CONTEXT: *text = "invalid device context"; break;
    case CUDA_ERROR_NOT_SUPPORTED: *text = "the stand-in lacks this function"; break;
    default: *text = "the stand-in refuses";
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) { return *count = cards, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return ordinal < cards ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

/* The first card is an H100, and the second an A100. */
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice device) {
  switch (name) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = device ? 8 : 9; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = device ? 108 : 132; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      *value = (device ? 163 : 227) << 10;
      break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: *value = 64 << 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: *value = 48 << 10; break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice device) {
  cuDeviceGetAttribute(major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
  return cuDeviceGetAttribute(minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  return *context = (CUcontext)(uintptr_t)(device + 1), CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) { return CUDA_SUCCESS; }

/* `process` is forgotten in a forked child, where the real driver fails too. */
void forget_process(void) { process = 0; }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (!process) return CUDA_ERROR_NOT_INITIALIZED;
  if (depth == sizeof contexts / sizeof *contexts) abort();
  return contexts[depth++] = (uintptr_t)context, CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  return *context = (CUcontext)contexts[--depth], CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *options, unsigned flags,
                     CUdevice device) {
  return cuCtxPushCurrent(*context = (CUcontext)(uintptr_t)(PRIVATE + device + 1));
}

CUresult cuCtxDetach(CUcontext context) { return cuCtxPopCurrent(&context); }

CUresult cuCtxGetDevice(CUdevice *device) {
  *device = current_card();
  return depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuFuncSetBlockShape(CUfunction function, int x, int y, int z) {
  return depth ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute name, CUdeviceptr address) {
  if (name == CU_POINTER_ATTRIBUTE_CONTEXT) {
    ASK("find_context", W(value), address);
  }
  if (name != CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) return CUDA_ERROR_NOT_SUPPORTED;
  ASK("locate", W(value), address);
}

CUresult cuCtxSynchronize(void) { ASK_IN_CONTEXT("synchronize", current_card()); }

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  ASK_IN_CONTEXT("allocate", W(address), size);
}

CUresult cuMemFree(CUdeviceptr address) { ASK_IN_CONTEXT("free", address); }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  ASK_IN_CONTEXT("upload", to, W(from), size);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) {
  ASK_IN_CONTEXT("download", W(to), from, size);
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) {
  ASK_IN_CONTEXT("copy", to, from, size);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  ASK_IN_CONTEXT("load", W(module), W(image));
}

CUresult cuModuleUnload(CUmodule module) { ASK_IN_CONTEXT("unload", W(module)); }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ASK_IN_CONTEXT("find", W(function), W(module), W(name));
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value) {
  if (name != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  ASK_IN_CONTEXT("allow_shared", W(function), value);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
  if (threads_y != 1 || threads_z != 1 || parameters) return CUDA_ERROR_NOT_SUPPORTED;
  if (extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER || extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE)
    return CUDA_ERROR_NOT_SUPPORTED;
  ASK_IN_CONTEXT("launch", W(function), x, y, z, threads, shared, W(stream), W(extra[1]),
                 *(size_t *)extra[3]);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) { ASK_IN_CONTEXT("new_event", W(event)); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ASK_IN_CONTEXT("record", W(event), W(stream));
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ASK_IN_CONTEXT("wait", W(stream), W(event));
}
