/* Just enough of NVIDIA's driver and runtime for TensorFlow to make its own GPU device of.
 *
 * `hook` holds the card's memory and runs our kernels. A launch waits in its stream until something
 * else is done on that stream. TensorFlow's own kernels compute nothing. */

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int (*hook)(const char *name, const uint64_t *arguments, int count);
CUstream tensorflows_stream;

enum { MEMORY = 1 << 30 };

static const CUcontext PRIMARY = (CUcontext)8;
static __thread CUcontext contexts[8];
static __thread int depth;
static _Atomic uintptr_t handles = 1000;

#define W(value) (uint64_t)(value)
#define ASK(name, ...)                                       \
  ({                                                         \
    const uint64_t words[] = {__VA_ARGS__};                  \
    hook ? hook(name, words, sizeof words / sizeof *words) : 0; \
  })
#define IN_CONTEXT(...) (contexts[depth] ? ASK(__VA_ARGS__) : CUDA_ERROR_INVALID_CONTEXT)
#define GIVE(place, value) return *(place) = (value), 0
#define NEW(place) GIVE(place, (void *)handles++)

static int attribute(int name) {
  switch (name) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return 0;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 108;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return 163 << 10;
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 1024;
    default: return 0;
  }
}

CUresult cuDriverGetVersion(int *version) { GIVE(version, 13000); }
CUresult cuGetErrorName(CUresult error, const char **text) { GIVE(text, "FAULT"); }
CUresult cuGetErrorString(CUresult error, const char **text) { GIVE(text, "a planted fault"); }
CUresult cuDeviceGetCount(int *count) { GIVE(count, 1); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { GIVE(device, 0); }
CUresult cuDeviceGetName(char *name, int room, CUdevice device) { return strcpy(name, "card"), 0; }
CUresult cuDeviceGetPCIBusId(char *id, int room, CUdevice device) { return strcpy(id, "0"), 0; }
CUresult cuDeviceTotalMem(size_t *size, CUdevice device) { GIVE(size, MEMORY); }
CUresult cuMemGetInfo(size_t *spare, size_t *size) { GIVE(spare, *size = MEMORY); }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute name, CUdevice device) {
  GIVE(value, attribute(name));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active) {
  GIVE(flags, *is_active = 0);
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { GIVE(context, PRIMARY); }
CUresult cuCtxGetCurrent(CUcontext *context) { GIVE(context, contexts[depth]); }
CUresult cuCtxSetCurrent(CUcontext context) { GIVE(contexts + depth, context); }
CUresult cuCtxPushCurrent(CUcontext context) { GIVE(contexts + ++depth, context); }
CUresult cuCtxPopCurrent(CUcontext *context) { GIVE(context, contexts[depth--]); }
CUresult cuCtxGetDevice(CUdevice *device) {
  return *device = 0, contexts[depth] ? 0 : CUDA_ERROR_INVALID_CONTEXT;
}
CUresult cuCtxSynchronize(void) { return IN_CONTEXT("finish", 0); }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) { NEW(stream); }
CUresult cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) { NEW(stream); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) { GIVE(status, 0); }
CUresult cuStreamSynchronize(CUstream stream) { return ASK("finish", W(stream)); }
CUresult cuEventCreate(CUevent *event, unsigned flags) { NEW(event); }
CUresult cuEventRecord(CUevent event, CUstream stream) { return ASK("finish", W(stream)); }
CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void *data) {
  return cuStreamSynchronize(stream), function(data), 0;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  return IN_CONTEXT("allocate", W(address), size);
}
CUresult cuMemFree(CUdeviceptr address) { return IN_CONTEXT("free", address); }
CUresult cuMemGetAllocationGranularity(size_t *size, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
  GIVE(size, 256);
}
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
  return ASK("allocate", W(address), size);
}
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags) {
  return posix_memalign(address, 4096, size);
}
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) {
  return IN_CONTEXT("upload", to, W(from), size);
}
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  return cuStreamSynchronize(stream), cuMemcpyHtoD(to, from, size);
}
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  return IN_CONTEXT("download", W(to), from, size, W(stream));
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  return IN_CONTEXT("copy", to, from, size, W(stream));
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  return IN_CONTEXT("load", W(module), W(image));
}
CUresult cuModuleUnload(CUmodule module) { return IN_CONTEXT("unload", W(module)); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  return IN_CONTEXT("find", W(function), W(module), W(name));
}
CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute name, int value) {
  if (name != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  return IN_CONTEXT("allow_shared", W(function), value);
}
CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared, CUstream stream,
                        void **parameters, void **extra) {
  if (threads_y != 1 || threads_z != 1 || parameters || extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER ||
      extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != CU_LAUNCH_PARAM_END)
    return CUDA_ERROR_NOT_SUPPORTED;
  return IN_CONTEXT("launch", W(function), x, y, z, threads, shared, W(stream), W(extra[1]),
                    *(size_t *)extra[3]);
}

cudaError_t cudaGetDevice(int *ordinal) { GIVE(ordinal, 0); }
cudaError_t cudaGetDeviceCount(int *count) { GIVE(count, 1); }
cudaError_t cudaRuntimeGetVersion(int *version) { GIVE(version, CUDART_VERSION); }
cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal) {
  GIVE(properties, ((struct cudaDeviceProp){.major = 8, .multiProcessorCount = 108, .warpSize = 32,
                                            .maxThreadsPerBlock = 1024,
                                            .maxThreadsPerMultiProcessor = 1024}));
}
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr name, int ordinal) {
  GIVE(value, attribute(name));
}
cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *function) {
  GIVE(attributes, (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024});
}
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *function, int threads, size_t shared, unsigned flags) {
  GIVE(blocks, 1);
}
cudaError_t cudaLaunchKernel(const void *function, dim3 grid, dim3 block, void **parameters,
                             size_t shared, cudaStream_t stream) {
  GIVE(&tensorflows_stream, stream);
}
