// Mistakes that the sanitizers must catch inside the library, or their silence elsewhere would mean nothing.
#include "check.h"

static void a_config_is_never_freed(void) {
    nw_config_t *config;
    for (int count = 0; count < 10; count++) OK(nw_config_new(&config));
}

static void a_status_is_shorter_than_it_says(void) {
    nw_endpoint_t *endpoint = open_endpoint();
    nw_test(endpoint, NW_NO_REQUEST, malloc(2));
}

CASES(ALONE(a_config_is_never_freed), ALONE(a_status_is_shorter_than_it_says))
