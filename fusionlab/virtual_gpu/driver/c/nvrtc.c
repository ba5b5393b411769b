/* Standing between nvFuser and NVRTC: for each kernel's PTX and source, and so that a check need not compile again.
 * A thread compiles one program at a time, and then loads its cubin. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "virtual_gpu.h"

/* Set by the worker. With a folder, each compiled program is kept there. */
typedef enum { COMPILE, REUSE, SKIP } Use;
Use fusionlab_nvrtc_use;
char fusionlab_nvrtc_folder[PATH_MAX];
bool fusionlab_keeps_source;

enum { NAME, PTX, CUBIN, PARTS };
enum { MAX_INCLUDES = 32 };

typedef struct {
  char *bytes;
  size_t size;
} Part;

static __thread uint64_t key; /* of the program's source, names and options */
static __thread char *expression, *kept_source;
static __thread Part parts[PARTS];
static __thread bool is_answered; /* `parts` stand for the program, which NVRTC has not compiled */

static void *library_at(const void *address) {
  Dl_info found;
  return dladdr(address, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

/* Returns the NVRTC that the caller's other calls go to: the global one, the one that it links, or the one
 * that it has opened. nvFuser's wheel may bring its own. */
static void *nvrtc_of(const void *caller) {
  void *call = dlsym(RTLD_DEFAULT, "nvrtcDestroyProgram");
  if (call || (call = dlsym(library_at(caller), "nvrtcDestroyProgram"))) return library_at(call);
  char name[32];
  snprintf(name, sizeof name, "libnvrtc.so.%d", CUDA_VERSION / 1000);
  return dlopen(name, RTLD_LAZY);
}

#define CALLERS_NVRTC nvrtc_of(__builtin_return_address(0))
#define CALL(library, name, program, ...) ((int (*)(void *, ...))dlsym(library, #name))(program, __VA_ARGS__)

static void add_to_key(const char *text) { /* FNV-1a */
  do key = (key ^ (unsigned char)*text) * 0x100000001b3;
  while (*text++);
}

static void clear_parts(void) {
  for (int i = 0; i < PARTS; i++) free(parts[i].bytes), parts[i] = (Part){0};
}

/* The cubins that cuda.bindings has made. Its calls reach NVRTC directly, so the worker tells of them. */
typedef struct Known {
  Part cubin;
  char *ptx;
  struct Known *next;
} Known;

static Known *_Atomic known;

void fusionlab_note_cubin(const char *cubin, size_t size, const char *ptx) {
  Known *noted = malloc(sizeof *noted);
  *noted = (Known){{memcpy(malloc(size), cubin, size), size}, strdup(ptx), known};
  known = noted;
}

/* It reads no further than the first difference, as the image's size is not known. */
static bool is_same(const char *image, Part cubin) {
  size_t at = 0;
  while (at < cubin.size && image[at] == cubin.bytes[at]) at++;
  return at == cubin.size;
}

/* A cubin holds no PTX. PTX itself starts with NVRTC's comment. */
char *take_ptx(const void *image) {
  if (starts_with(image, "//")) return strdup(image);
  for (const Known *each = known; each; each = each->next)
    if (is_same(image, each->cubin)) return strdup(each->ptx);
  char *ptx = parts[PTX].bytes;
  parts[PTX] = (Part){0};
  return ptx;
}

char *take_source(void) {
  char *source = kept_source;
  kept_source = NULL;
  return source;
}

static void put_options_before_source(int count, const char *const *options) {
  char *source = take_source();
  size_t size;
  FILE *text = open_memstream(&kept_source, &size);
  for (int i = 0; i < count; i++) fprintf(text, "%s ", options[i]);
  fprintf(text, "\n%s", source);
  fclose(text), free(source);
}

static bool load_parts(const char *path) {
  FILE *file = fopen(path, "rb");
  bool is_whole = file != NULL;
  for (Part *part = parts; is_whole && part < parts + PARTS; part++)
    is_whole = fread(&part->size, sizeof part->size, 1, file) && fread(part->bytes = malloc(part->size), part->size, 1, file);
  if (file) fclose(file);
  return is_whole;
}

/* A file that is cut short, as by a full disk, fails to load. One that exists is left to its writer. */
static void save_parts(const char *path) {
  FILE *file = fopen(path, "wbx");
  for (Part *part = parts; file && part < parts + PARTS; part++)
    fwrite(&part->size, sizeof part->size, 1, file), fwrite(part->bytes, part->size, 1, file);
  if (file) fclose(file);
}

/* Gives a kernel without code, whose name is mangled enough for the dumps. */
static void make_empty_parts(void) {
  const char *name = strrchr(expression, ':') ? strrchr(expression, ':') + 1 : expression;
  parts[NAME].size = asprintf(&parts[NAME].bytes, "_ZN3nvf%zu%sEv", strlen(name), name) + 1;
  parts[CUBIN] = (Part){calloc(8, 1), 8};
}

static void fetch_parts(void *library, void *program) {
  const char *name;
  if (expression && !CALL(library, nvrtcGetLoweredName, program, expression, &name))
    parts[NAME] = (Part){strdup(name), strlen(name) + 1};
  if (!CALL(library, nvrtcGetPTXSize, program, &parts[PTX].size) && parts[PTX].size > 1)
    CALL(library, nvrtcGetPTX, program, parts[PTX].bytes = malloc(parts[PTX].size));
  if (!CALL(library, nvrtcGetCUBINSize, program, &parts[CUBIN].size) && parts[CUBIN].size)
    CALL(library, nvrtcGetCUBIN, program, parts[CUBIN].bytes = malloc(parts[CUBIN].size));
}

int nvrtcCreateProgram(void *program, const char *source, const char *name, int count, void *headers, void *names) {
  key = 0xcbf29ce484222325;
  add_to_key(source);
  free(expression), expression = NULL;
  free(kept_source), kept_source = fusionlab_keeps_source ? strdup(source) : NULL;
  return CALL(CALLERS_NVRTC, nvrtcCreateProgram, program, source, name, count, headers, names);
}

int nvrtcAddNameExpression(void *program, const char *name) {
  add_to_key(name);
  free(expression), expression = strdup(name);
  return CALL(CALLERS_NVRTC, nvrtcAddNameExpression, program, name);
}

/* For a scan or a sort, nvFuser names the system's toolkit, whichever CUDA that is. The toolchain's own
 * headers are in FUSIONLAB_NVRTC_INCLUDES, as one option on each line. Returns the new count. */
static int with_own_headers(int count, const char *const *given, const char **options, char *own) {
  int kept = 0;
  for (int i = 0; i < count; i++)
    if (!own || !starts_with(given[i], "-I/usr/local/cuda/")) options[kept++] = given[i];
  if (kept < count)
    for (char *each; (each = strsep(&own, "\n")) && kept < count + MAX_INCLUDES;) options[kept++] = each;
  return kept;
}

int nvrtcCompileProgram(void *program, int count, const char *const *given) {
  char path[PATH_MAX + 32], *includes = getenv("FUSIONLAB_NVRTC_INCLUDES");
  const char *options[count + MAX_INCLUDES];
  includes = includes && *includes ? strdupa(includes) : NULL;
  count = with_own_headers(count, given, options, includes);
  if (kept_source) put_options_before_source(count, options);
  for (int i = 0; i < count; i++) /* the dumps turn ptxas's log on, which changes no code */
    if (strcmp(options[i], "--ptxas-options") && strcmp(options[i], "--verbose")) add_to_key(options[i]);
  snprintf(path, sizeof path, "%s/%d-%lx.kernel", fusionlab_nvrtc_folder, CUDA_VERSION, key);
  clear_parts();
  is_answered = expression && (fusionlab_nvrtc_use == SKIP || (fusionlab_nvrtc_use == REUSE && load_parts(path)));
  if (is_answered && fusionlab_nvrtc_use == SKIP) make_empty_parts();
  if (is_answered) return 0;
  clear_parts();
  void *library = CALLERS_NVRTC;
  int error = CALL(library, nvrtcCompileProgram, program, count, options);
  if (!error) fetch_parts(library, program);
  if (*fusionlab_nvrtc_folder && parts[NAME].bytes && parts[PTX].bytes && parts[CUBIN].bytes) save_parts(path);
  return error;
}

int nvrtcGetLoweredName(void *program, const char *name, const char **lowered) {
  if (is_answered) return *lowered = parts[NAME].bytes, 0;
  return CALL(CALLERS_NVRTC, nvrtcGetLoweredName, program, name, lowered);
}

int nvrtcGetCUBINSize(void *program, size_t *size) {
  if (is_answered) return *size = parts[CUBIN].size, 0;
  return CALL(CALLERS_NVRTC, nvrtcGetCUBINSize, program, size);
}

int nvrtcGetCUBIN(void *program, char *cubin) {
  if (is_answered) return memcpy(cubin, parts[CUBIN].bytes, parts[CUBIN].size), 0;
  return CALL(CALLERS_NVRTC, nvrtcGetCUBIN, program, cubin);
}
