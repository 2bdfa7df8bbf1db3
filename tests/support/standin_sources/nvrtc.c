/* Knows the targets OLDEST to NEWEST. Its "code" is the kind of image, the target, and the source as it came. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifndef OLDEST
#define OLDEST 50
#endif
#ifndef NEWEST
#define NEWEST 121
#endif

typedef struct { const char *log; char source[1024], image[1100]; } Program;

int nvrtcVersion(int *major, int *minor) { *major = MAJOR; *minor = MINOR; return 0; }

int nvrtcCreateProgram(Program **program, const char *source, const char *name, int count, void *headers, void *names) {
    *program = calloc(1, sizeof(Program));
    (*program)->log = "";
    strncpy((*program)->source, source, 1023);
    return 0;
}

int nvrtcCompileProgram(Program *program, int count, const char **options) {
#ifdef NO_BUILTINS
    program->log = "nvrtc: error: failed to open libnvrtc-builtins";
    return 7;
#endif
    if (count && !strcmp(options[count - 1], "-no-cache")) return 5;
    int target = count ? atoi(strrchr(options[0], '_') + 1) : OLDEST;
    if (target < OLDEST || target > NEWEST) return 5;
    const char *kind = count && strstr(options[0], "=sm_") ? "cubin" : "ptx";
    sprintf(program->image, "%s %d %d %s", kind, target, MAJOR * 10 + MINOR, program->source);
    return 0;
}

int nvrtcGetProgramLogSize(Program *program, size_t *size) { *size = strlen(program->log) + 1; return 0; }
int nvrtcGetProgramLog(Program *program, char *log) { strcpy(log, program->log); return 0; }
int nvrtcGetPTXSize(Program *program, size_t *size) { *size = strlen(program->image) + 1; return 0; }
int nvrtcGetPTX(Program *program, char *ptx) { strcpy(ptx, program->image); return 0; }
#if MAJOR * 10 + MINOR >= 111
int nvrtcGetCUBINSize(Program *program, size_t *size) { return nvrtcGetPTXSize(program, size); }
int nvrtcGetCUBIN(Program *program, char *cubin) { return nvrtcGetPTX(program, cubin); }
#endif
