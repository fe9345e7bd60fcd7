// For tests only: the HIP, hiprtc and hipBLAS calls that Shakedown makes, on top of their CUDA counterparts, so that
// the HIP host code can run on an NVIDIA card. It says nothing about AMD's runtime, wavefronts or speed.
//
// It includes AMD's headers, so the compiler checks each signature (hipBLAS's as of ROCm 5.5, where that header is
// installed). CUDA is looked up by name, and needs no headers.

#include <dlfcn.h>
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <string>

#if __has_include(<hipblas/hipblas.h>)
#include <hipblas/hipblas.h>
#else
typedef void *hipblasHandle_t;
enum hipblasStatus_t : int {};
enum hipblasPointerMode_t : int {};
enum hipblasOperation_t { HIPBLAS_OP_N = 111, HIPBLAS_OP_T = 112, HIPBLAS_OP_C = 113 };
enum hipblasFillMode_t { HIPBLAS_FILL_MODE_UPPER = 121, HIPBLAS_FILL_MODE_LOWER = 122 };
enum hipblasDiagType_t { HIPBLAS_DIAG_NON_UNIT = 131, HIPBLAS_DIAG_UNIT = 132 };
enum hipblasSideMode_t { HIPBLAS_SIDE_LEFT = 141, HIPBLAS_SIDE_RIGHT = 142 };
struct hipblasComplex;
struct hipblasDoubleComplex;
#endif

namespace {

constexpr int SHARED_BYTES = 64 << 10;  // as on AMD's cards

[[noreturn]] void refuse(const char *what) {
  fprintf(stderr, "HIP stand-in: %s\n", what);
  abort();
}

void *open_first(std::initializer_list<const char *> names) {
  for (const char *name : names)
    if (void *library = dlopen(name, RTLD_NOW)) return library;
  return nullptr;
}

void *driver() { static void *library = open_first({"libcuda.so.1"}); return library; }
void *nvrtc() { static void *library = open_first({"libnvrtc.so.13", "libnvrtc.so.12"}); return library; }
void *cublas() { static void *library = open_first({"libcublas.so.13", "libcublas.so.12"}); return library; }

template <class... Arguments> int call(void *library, const char *name, Arguments... arguments) {
  void *function = library ? dlsym(library, name) : nullptr;
  if (!function) refuse(name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}

// HIP took its error numbers from CUDA.
template <class... Arguments> hipError_t cu(const char *name, Arguments... arguments) {
  return static_cast<hipError_t>(call(driver(), name, arguments...));
}

template <class... Arguments> hiprtcResult rtc(const char *name, Arguments... arguments) {
  return static_cast<hiprtcResult>(call(nvrtc(), name, arguments...));
}

template <class... Arguments> hipblasStatus_t blas(const char *name, Arguments... arguments) {
  return static_cast<hipblasStatus_t>(call(cublas(), name, arguments...));
}

// cuBLAS numbers each enum from 0.
int position(int value, std::initializer_list<int> values) {
  for (const int &known : values)
    if (known == value) return &known - values.begin();
  refuse("a value that hipBLAS does not have");
}
int to_cuda(hipblasOperation_t op) { return position(op, {HIPBLAS_OP_N, HIPBLAS_OP_T, HIPBLAS_OP_C}); }
int to_cuda(hipblasFillMode_t uplo) { return position(uplo, {HIPBLAS_FILL_MODE_LOWER, HIPBLAS_FILL_MODE_UPPER}); }
int to_cuda(hipblasDiagType_t diag) { return position(diag, {HIPBLAS_DIAG_NON_UNIT, HIPBLAS_DIAG_UNIT}); }
int to_cuda(hipblasSideMode_t side) { return position(side, {HIPBLAS_SIDE_LEFT, HIPBLAS_SIDE_RIGHT}); }

// CUDA_MEMCPY2D.
struct Copy2d {
  struct End {
    size_t x, y;
    int memory_type;
    const void *host, *device, *array;
    size_t pitch;
  } from, to;
  size_t width, height;
};
constexpr int UNIFIED_MEMORY = 4;

}  // namespace

extern "C" {

const char *hipGetErrorString(hipError_t error) {
  const char *text = nullptr;
  if (driver()) call(driver(), "cuGetErrorString", error, &text);
  return text ? text : "no CUDA driver under the stand-in";
}

hipError_t hipRuntimeGetVersion(int *version) { return *version = 60000000, hipSuccess; }
hipError_t hipGetDeviceCount(int *count) {
  return !driver() || cu("cuInit", 0) ? hipErrorNoDevice : cu("cuDeviceGetCount", count);
}
hipError_t hipDeviceGetName(char *name, int length, hipDevice_t) {
  return snprintf(name, length, "an NVIDIA card behind the HIP stand-in"), hipSuccess;
}
hipError_t hipDeviceGetUuid(hipUUID *uuid, hipDevice_t device) {
  uint64_t halves[2] = {};
  const hipError_t status = cu("cuDeviceGetUuid_v2", halves, device);
  char text[17];
  snprintf(text, sizeof text, "%016lx", halves[0] ^ halves[1]);
  return memcpy(uuid->bytes, text, 16), status;
}
hipError_t hipDeviceGetPCIBusId(char *id, int length, int device) { return cu("cuDeviceGetPCIBusId", id, length, device); }
hipError_t hipDeviceTotalMem(size_t *bytes, hipDevice_t device) { return cu("cuDeviceTotalMem_v2", bytes, device); }
hipError_t hipDeviceGetAttribute(int *value, hipDeviceAttribute_t attribute, int device) {
  if (attribute == hipDeviceAttributeMultiprocessorCount) return cu("cuDeviceGetAttribute", value, 16, device);
  if (attribute == hipDeviceAttributeMaxSharedMemoryPerBlock) return *value = SHARED_BYTES, hipSuccess;
  return hipErrorInvalidValue;
}
hipError_t hipSetDevice(int device) {
  void *context;
  const hipError_t status = cu("cuDevicePrimaryCtxRetain", &context, device);
  return status ? status : cu("cuCtxSetCurrent", context);
}

hipError_t hipMemGetInfo(size_t *free, size_t *total) { return cu("cuMemGetInfo_v2", free, total); }
hipError_t hipMalloc(void **memory, size_t bytes) { return cu("cuMemAlloc_v2", memory, bytes); }
hipError_t hipFree(void *memory) { return cu("cuMemFree_v2", memory); }
hipError_t hipHostMalloc(void **memory, size_t bytes, unsigned flags) {
  return flags == hipHostMallocPortable ? cu("cuMemHostAlloc", memory, bytes, 1) : hipErrorInvalidValue;
}
hipError_t hipHostFree(void *memory) { return cu("cuMemFreeHost", memory); }
hipError_t hipHostRegister(void *memory, size_t bytes, unsigned flags) {
  return flags == hipHostRegisterPortable ? cu("cuMemHostRegister_v2", memory, bytes, 1) : hipErrorInvalidValue;
}
hipError_t hipHostUnregister(void *memory) { return cu("cuMemHostUnregister", memory); }
hipError_t hipIpcGetMemHandle(hipIpcMemHandle_t *handle, void *memory) { return cu("cuIpcGetMemHandle", handle, memory); }
hipError_t hipIpcOpenMemHandle(void **memory, hipIpcMemHandle_t handle, unsigned flags) {
  // As in HIP 6. HIP_STAND_IN_BLOCKED_RANK plays a rank whose control group hides its peers' GPUs.
  const char *blocked = getenv("HIP_STAND_IN_BLOCKED_RANK"), *rank = getenv("OMPI_COMM_WORLD_RANK");
  if (flags != 1 || (blocked && rank && !strcmp(blocked, rank))) return hipErrorInvalidValue;
  return cu("cuIpcOpenMemHandle_v2", memory, handle, 1);
}
hipError_t hipIpcCloseMemHandle(void *memory) { return cu("cuIpcCloseMemHandle", memory); }

hipError_t hipDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = 1, *greatest = -1, hipSuccess; }
hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority) {
  return cu("cuStreamCreateWithPriority", stream, int(flags == hipStreamNonBlocking), priority);
}
hipError_t hipStreamDestroy(hipStream_t stream) { return cu("cuStreamDestroy_v2", stream); }
hipError_t hipStreamQuery(hipStream_t stream) { return cu("cuStreamQuery", stream); }
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  return cu("cuStreamWaitEvent", stream, event, flags);
}
hipError_t hipMemcpyAsync(void *to, const void *from, size_t bytes, hipMemcpyKind kind, hipStream_t stream) {
  return kind == hipMemcpyDefault ? cu("cuMemcpyAsync", to, from, bytes, stream) : hipErrorInvalidValue;
}
hipError_t hipMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
                            hipMemcpyKind kind, hipStream_t stream) {
  const Copy2d copy{{0, 0, UNIFIED_MEMORY, nullptr, from, nullptr, from_pitch},
                    {0, 0, UNIFIED_MEMORY, nullptr, to, nullptr, to_pitch}, width, height};
  return kind == hipMemcpyDefault ? cu("cuMemcpy2DAsync_v2", &copy, stream) : hipErrorInvalidValue;
}
hipError_t hipMemsetAsync(void *memory, int byte, size_t bytes, hipStream_t stream) {
  return cu("cuMemsetD8Async", memory, static_cast<unsigned char>(byte), bytes, stream);
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
  return cu("cuEventCreate", event, flags == hipEventDisableTiming ? 2 : 0);
}
hipError_t hipEventDestroy(hipEvent_t event) { return cu("cuEventDestroy_v2", event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { return cu("cuEventRecord", event, stream); }
hipError_t hipEventQuery(hipEvent_t event) { return cu("cuEventQuery", event); }
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) { return cu("cuEventElapsedTime", ms, start, end); }

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) { return cu("cuModuleLoadData", module, image); }
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
  constexpr int STATIC_SHARED = 1, MAX_DYNAMIC_SHARED = 8;
  int used = 0;
  hipError_t status = cu("cuModuleGetFunction", function, module, name);
  if (!status) status = cu("cuFuncGetAttribute", &used, STATIC_SHARED, *function);
  return status ? status : cu("cuFuncSetAttribute", *function, MAX_DYNAMIC_SHARED, SHARED_BYTES - used);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                 unsigned bz, unsigned shared, hipStream_t stream, void **arguments, void **extra) {
  // HIP counts a grid in threads, in 32 bits.
  if (uint64_t(gx) * bx > UINT32_MAX) return hipErrorInvalidConfiguration;
  return cu("cuLaunchKernel", function, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra);
}

hiprtcResult hiprtcVersion(int *major, int *minor) { return rtc("nvrtcVersion", major, minor); }
hiprtcResult hiprtcCreateProgram(hiprtcProgram *program, const char *text, const char *name, int count, const char **headers,
                                 const char **names) {
  return rtc("nvrtcCreateProgram", program, text, name, count, headers, names);
}
// With no architecture given, hiprtc compiles for the current device.
hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int, const char **) {
  int device, major, minor;
  if (cu("cuCtxGetDevice", &device) || cu("cuDeviceGetAttribute", &major, 75, device) ||
      cu("cuDeviceGetAttribute", &minor, 76, device))
    return HIPRTC_ERROR_INTERNAL_ERROR;
  const std::string architecture = "--gpu-architecture=sm_" + std::to_string(10 * major + minor);
  const char *options[] = {architecture.c_str(), "--std=c++17"};
  return rtc("nvrtcCompileProgram", program, 2, &options[0]);
}
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t *size) { return rtc("nvrtcGetCUBINSize", program, size); }
hiprtcResult hiprtcGetCode(hiprtcProgram program, char *code) { return rtc("nvrtcGetCUBIN", program, code); }
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t *size) { return rtc("nvrtcGetProgramLogSize", program, size); }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char *log) { return rtc("nvrtcGetProgramLog", program, log); }
hiprtcResult hiprtcDestroyProgram(hiprtcProgram *program) { return rtc("nvrtcDestroyProgram", program); }

hipblasStatus_t hipblasCreate(hipblasHandle_t *handle) { return blas("cublasCreate_v2", handle); }
hipblasStatus_t hipblasDestroy(hipblasHandle_t handle) { return blas("cublasDestroy_v2", handle); }
hipblasStatus_t hipblasSetStream(hipblasHandle_t handle, hipStream_t stream) { return blas("cublasSetStream_v2", handle, stream); }
hipblasStatus_t hipblasSetPointerMode(hipblasHandle_t handle, hipblasPointerMode_t mode) {
  return blas("cublasSetPointerMode_v2", handle, mode);
}

#define BLAS(X, T, Real, herk, dot) \
  hipblasStatus_t hipblas##X##gemm(hipblasHandle_t h, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, int k, \
                                   const T *alpha, const T *a, int lda, const T *b, int ldb, const T *beta, T *c, int ldc) { \
    return blas("cublas" #X "gemm_v2", h, to_cuda(op_a), to_cuda(op_b), m, n, k, alpha, a, lda, b, ldb, beta, c, ldc); \
  } \
  hipblasStatus_t hipblas##X##herk(hipblasHandle_t h, hipblasFillMode_t uplo, hipblasOperation_t op, int n, int k, \
                                   const Real *alpha, const T *a, int lda, const Real *beta, T *c, int ldc) { \
    return blas("cublas" #X #herk "_v2", h, to_cuda(uplo), to_cuda(op), n, k, alpha, a, lda, beta, c, ldc); \
  } \
  hipblasStatus_t hipblas##X##trsm(hipblasHandle_t h, hipblasSideMode_t side, hipblasFillMode_t uplo, hipblasOperation_t op, \
                                   hipblasDiagType_t diag, int m, int n, const T *alpha, T *a, int lda, T *b, int ldb) { \
    return blas("cublas" #X "trsm_v2", h, to_cuda(side), to_cuda(uplo), to_cuda(op), to_cuda(diag), m, n, alpha, a, lda, b, ldb); \
  } \
  hipblasStatus_t hipblas##X##geam(hipblasHandle_t h, hipblasOperation_t op_a, hipblasOperation_t op_b, int m, int n, \
                                   const T *alpha, const T *a, int lda, const T *beta, const T *b, int ldb, T *c, int ldc) { \
    return blas("cublas" #X "geam", h, to_cuda(op_a), to_cuda(op_b), m, n, alpha, a, lda, beta, b, ldb, c, ldc); \
  } \
  hipblasStatus_t hipblas##X##dot(hipblasHandle_t h, int n, const T *x, int incx, const T *y, int incy, T *result) { \
    return blas("cublas" #X #dot "_v2", h, n, x, incx, y, incy, result); \
  }

BLAS(S, float, float, syrk, dot)
BLAS(D, double, double, syrk, dot)
BLAS(C, hipblasComplex, float, herk, dotc)
BLAS(Z, hipblasDoubleComplex, double, herk, dotc)

}  // extern "C"
