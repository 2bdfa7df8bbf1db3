/* A gcc.exe for Wine that hands its arguments to the MinGW compiler on the Linux side. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static char *(CDECL *unix_file_name)(const WCHAR *);

static int has_drive(const WCHAR *text) {
    return iswalpha(text[0]) && text[1] == L':' && (text[2] == L'\\' || text[2] == L'/');
}

/* Translates a path that is the whole argument, or follows -I, -L or a comma. */
static char *unix_argument(const WCHAR *argument) {
    const WCHAR *path = argument, *comma = wcsrchr(argument, L',');
    if (!wcsncmp(argument, L"-I", 2) || !wcsncmp(argument, L"-L", 2)) path += 2;
    else if (!wcsncmp(argument, L"-Wl,", 4)) path = comma + 1;
    const char *translated = has_drive(path) ? unix_file_name(path) : NULL;
    int kept = translated ? path - argument : (int)wcslen(argument);
    char *result = calloc(4 * kept + (translated ? strlen(translated) : 0) + 1, 1);
    WideCharToMultiByte(CP_UTF8, 0, argument, kept, result, 4 * kept, NULL, NULL);
    return translated ? strcat(result, translated) : result;
}

int wmain(int count, WCHAR **arguments) {
    unix_file_name = (void *)GetProcAddress(GetModuleHandleA("kernel32"), "wine_get_unix_file_name");
    LONG(WINAPI *spawn)(char **, int) = (void *)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");

    /* A Linux process cannot write to Wine's pipes, so its messages go through a file. */
    WCHAR folder[MAX_PATH], messages[MAX_PATH];
    GetTempPathW(MAX_PATH, folder);
    GetTempFileNameW(folder, L"gcc", 0, messages);

    char **command = calloc(count + 4, sizeof *command);
    command[0] = "/bin/sh";
    command[1] = "-c";
    command[2] = "exec env -i PATH=" COMPILER_PATH " x86_64-w64-mingw32-gcc \"$@\" >\"$0\" 2>&1";
    command[3] = unix_file_name(messages);
    for (int index = 1; index < count; index++) command[index + 3] = unix_argument(arguments[index]);
    LONG status = spawn(command, TRUE);

    FILE *stream = _wfopen(messages, L"rb");
    for (int byte; (byte = fgetc(stream)) != EOF;) fputc(byte, stderr);
    fclose(stream);
    DeleteFileW(messages);
    return status;
}
