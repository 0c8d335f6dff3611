/* A stand-in for libcuda.so.1, with the calls of tests/gpu/cuda.py. It keeps its use in $NVML_SIM/procs (see README.md).
 * To check its signatures against NVIDIA's: cc -fsyntax-only -include /usr/local/cuda/include/cuda.h cuda_sim.c */
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#ifndef CUDA_VERSION
typedef int CUresult, CUdevice;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream;
typedef unsigned long long CUdeviceptr;
typedef struct { char bytes[16]; } CUuuid;
#endif

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEVICE_UNAVAILABLE = 46, NO_DEVICE = 100,
       INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_PTX = 218, NOT_FOUND = 500 };
enum { MAX_GPUS = 128, PROHIBITED = 2, EXCLUSIVE_PROCESS = 3, CLOCK_MHZ = 1980, BEAT_MS = 100, FOREIGN_PIDS = 5000000 };

typedef struct { long room, mode, card; } Gpu;

static Gpu gpus[MAX_GPUS];
static int n_gpus, visible[MAX_GPUS], n_visible, line_in_use = -1;
static char options[512];
static long held_mib;
static _Atomic long long launched_ms;
static unsigned long long queued_cycles;
static __thread CUcontext current;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* ---- The state files ---- */

static long long now_ms(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec * 1000LL + t.tv_nsec / 1000000;
}

static long number(const char *line, const char *key, long fallback) {
    size_t n = strlen(key);
    for (const char *p = line; (p = strstr(p, key)); p += n)
        if ((p == line || p[-1] == ' ') && p[n] == '=') return strtol(p + n + 1, NULL, 0);
    return fallback;
}

static FILE *open_file(const char *folder, const char *middle, const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s/%s", folder, middle, name);
    return fopen(path, "re");
}

static int is_alive(const char *pid) {
    long pages = 0;
    FILE *f = open_file("/proc", pid, "statm");
    if (!f) return 0;
    int got = fscanf(f, "%ld", &pages);
    fclose(f);
    return got == 1 && pages;
}

/* What all processes hold on the GPU in use. */
static long used_mib(void) {
    char path[4096], line[256];
    long mib = 0;
    snprintf(path, sizeof path, "%s/procs", getenv("NVML_SIM"));
    DIR *dir = opendir(path);
    if (!dir) return 0;
    for (struct dirent *entry; (entry = readdir(dir));) {
        FILE *f = atol(entry->d_name) > 0 ? open_file(path, ".", entry->d_name) : NULL;
        if (!f) continue;
        while (fgets(line, sizeof line, f))
            if (number(line, "gpu", 0) == line_in_use && number(line, "mem", 0) > 0 &&
                (is_alive(entry->d_name) || number(line, "ghost", 0) || now_ms() < number(line, "until", 0)))
                mib += number(line, "mem", 0);
        fclose(f);
    }
    closedir(dir);
    return mib;
}

/* `until` moves on while the process lives, so its memory is freed `linger` ms after even a kill -9. */
static void publish(void) {
    char draft[4096], path[4096];
    long pid = getpid(), linger = number(options, "linger", 0);
    snprintf(draft, sizeof draft, "%s/procs/draft-%ld", getenv("NVML_SIM"), pid);
    snprintf(path, sizeof path, "%s/procs/%ld", getenv("NVML_SIM"), pid);
    pthread_mutex_lock(&mutex);
    FILE *f = fopen(draft, "we");
    if (f) {
        fprintf(f, "gpu=%d mem=%ld util=%d type=%c as=%ld until=%lld\n", line_in_use, held_mib,
                now_ms() - launched_ms < 1000 ? 99 : 0, strstr(options, "pids=none") ? 'U' : 'C',
                pid + (strstr(options, "pids=foreign") ? FOREIGN_PIDS : 0), linger ? now_ms() + linger : 0);
        fchmod(fileno(f), 0644), fclose(f), rename(draft, path);
    }
    pthread_mutex_unlock(&mutex);
}

static void *keep_publishing(void *unused) {
    for (;; usleep(BEAT_MS * 1000)) publish();
    return NULL;
}

static CUresult take(long mib) {
    if (used_mib() + mib > gpus[line_in_use].room) return OUT_OF_MEMORY;
    held_mib += mib;
    publish();
    return 0;
}

/* ---- Which cards a process sees ---- */

static void load_gpus(void) {
    char line[512];
    FILE *f = open_file(getenv("NVML_SIM"), ".", "gpus");
    if (!f) return;
    while (n_gpus < MAX_GPUS && fgets(line, sizeof line, f) && number(line, "parent", -1) < 0) {
        if (line[0] == '#' || line[0] == '\n') continue;
        long room = number(line, "total", 81559) - number(line, "reserved", 0) - number(line, "base", 0);
        gpus[n_gpus] = (Gpu){room, number(line, "mode", 0), number(line, "card", n_gpus)};
        n_gpus++;
    }
    fclose(f);
}

/* By index, or by a start of a UUID that only one card has; -1 for neither. */
static int line_named(const char *word) {
    char uuid[64], *end;
    long index = strtol(word, &end, 10);
    if (*word && !*end) return index < 0 || index >= n_gpus ? -1 : number(options, "reversed", 0) ? n_gpus - 1 - index : index;
    int found = -1, count = 0;
    for (int i = 0; i < n_gpus && !strncmp(word, "GPU-", 4); i++) {
        snprintf(uuid, sizeof uuid, "GPU-%08lx-5151-4000-8000-%012lx", 0xa0000000 + gpus[i].card, gpus[i].card);
        if (!strncmp(uuid, word, strlen(word))) found = i, count++;
    }
    return count == 1 ? found : -1;
}

/* As in CUDA, the list ends at its first entry that names no card. */
static void choose_visible(const char *list) {
    for (; !list && n_visible < n_gpus; n_visible++) visible[n_visible] = n_visible;
    char *copy = list ? strdup(list) : NULL, *rest = copy;
    for (int line; rest && n_visible < MAX_GPUS && (line = line_named(strsep(&rest, ","))) >= 0;) visible[n_visible++] = line;
    free(copy);
}

/* ---- The API ---- */

#define INITIALISED if (!n_visible) return NOT_INITIALIZED
#define DEVICE INITIALISED; if (device < 0 || device >= n_visible) return INVALID_DEVICE
#define CONTEXT INITIALISED; if (!current) return INVALID_CONTEXT

CUresult cuInit(unsigned flags) {
    if (flags) return INVALID_VALUE;
    if (!n_gpus && getenv("NVML_SIM")) {
        FILE *f = open_file(getenv("NVML_SIM"), ".", "cuda");
        if (f && !fgets(options, sizeof options, f)) options[0] = 0;
        if (f) fclose(f);
        load_gpus(), choose_visible(getenv("CUDA_VISIBLE_DEVICES"));
    }
    return n_visible ? 0 : NO_DEVICE;
}

CUresult cuGetErrorName(CUresult error, const char **out) {
#define NAME(name) if ((int)error == name) return *out = "CUDA_ERROR_" #name, 0
    NAME(INVALID_VALUE); NAME(OUT_OF_MEMORY); NAME(NOT_INITIALIZED); NAME(DEVICE_UNAVAILABLE); NAME(NO_DEVICE);
    NAME(INVALID_DEVICE); NAME(INVALID_CONTEXT); NAME(INVALID_PTX); NAME(NOT_FOUND);
    return *out = NULL, INVALID_VALUE;
}

CUresult cuDeviceGetCount(int *out) { INITIALISED; *out = n_visible; return 0; }
CUresult cuDeviceGet(CUdevice *out, int device) { DEVICE; *out = device; return 0; }

CUresult cuDeviceGetUuid_v2(CUuuid *out, CUdevice device) {
    DEVICE;
    unsigned char card = gpus[visible[device]].card;
    memcpy(out->bytes, (unsigned char[16]){0xa0, 0, 0, card, 0x51, 0x51, 0x40, 0, 0x80, [15] = card}, 16);
    return 0;
}

/* A process can use only one card. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    DEVICE;
    *out = (CUcontext)&gpus[visible[device]];
    if (held_mib) return line_in_use == visible[device] ? 0 : DEVICE_UNAVAILABLE;
    long mode = gpus[line_in_use = visible[device]].mode;
    if (mode == PROHIBITED || (mode == EXCLUSIVE_PROCESS && used_mib())) return DEVICE_UNAVAILABLE;
    CUresult result = take(number(options, "context", 520));
    if (!result) pthread_create(&(pthread_t){0}, NULL, keep_publishing, NULL);
    return result;
}

CUresult cuCtxSetCurrent(CUcontext context) { INITIALISED; current = context; return 0; }

/* In pages of 2 MiB, of which only the first 4 KiB exist. */
CUresult cuMemAlloc_v2(CUdeviceptr *out, size_t bytes) {
    CONTEXT;
    CUresult result = bytes ? take((bytes + (2 << 20) - 1) >> 21 << 1) : INVALID_VALUE;
    if (!result) *out = (CUdeviceptr)memset(malloc(4096), 0xAA, 4096);
    return result;
}

CUresult cuMemsetD32_v2(CUdeviceptr to, unsigned value, size_t count) {
    CONTEXT;
    for (size_t i = 0; i < count && i < 1024; i++) ((unsigned *)to)[i] = value;
    return 0;
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    CONTEXT;
    return bytes > 4096 ? INVALID_VALUE : (memcpy(to, (void *)from, bytes), 0);
}

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    CONTEXT;
    *out = (CUmodule)strdup(image);
    return strstr(image, ".version") && strstr(image, ".target") ? 0 : INVALID_PTX;
}

CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    CONTEXT;
    char entry[256];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    return (*out = (CUfunction)strstr((char *)module, entry)) ? 0 : NOT_FOUND;
}

/* No PTX runs here. Every kernel is taken for spin(counter, cycles): each thread waits that long, then counts itself. */
CUresult cuLaunchKernel(CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream, void **parameters, void **extra) {
    CONTEXT;
    unsigned block = block_x * block_y * block_z, threads = grid_x * grid_y * grid_z * block;
    if (!kernel || !threads || block > 1024 || !parameters || extra) return INVALID_VALUE;
    **(unsigned **)parameters[0] += threads;
    queued_cycles += *(unsigned long long *)parameters[1];
    launched_ms = now_ms();
    return 0;
}

CUresult cuCtxSynchronize(void) {
    CONTEXT;
    usleep(queued_cycles / CLOCK_MHZ);
    queued_cycles = 0;
    return 0;
}
