// A release's C tests require that the library has exactly their header's version, and a later library has not.
// tools/check-release links them with --wrap, so that any version from the header's on passes for the header's.
#include <nearwire.h>
#include <stdio.h>

uint32_t __real_nw_version(void);
const char *__real_nw_version_string(void);

uint32_t __wrap_nw_version(void) {
    uint32_t version = __real_nw_version();
    return version > NW_VERSION ? NW_VERSION : version;
}

const char *__wrap_nw_version_string(void) {
    static char text[32];
    snprintf(text, sizeof text, "%d.%d.%d", NW_VERSION_MAJOR, NW_VERSION_MINOR, NW_VERSION_PATCH);
    return __real_nw_version() > NW_VERSION ? text : __real_nw_version_string();
}
