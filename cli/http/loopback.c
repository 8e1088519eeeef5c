#include "loopback.h"

#include <netdb.h>
#include <netinet/in.h>
#include <string.h>

/* Linux also connects to loopback for the unspecified address, which servers often print. */
static bool is_loopback_ipv4(const void *address) {
    const unsigned char *bytes = address;
    return bytes[0] == IN_LOOPBACKNET || !(bytes[0] | bytes[1] | bytes[2] | bytes[3]);
}

static bool is_loopback_ipv6(const struct in6_addr *address) {
    return IN6_IS_ADDR_LOOPBACK(address) || IN6_IS_ADDR_UNSPECIFIED(address) ||
           (IN6_IS_ADDR_V4MAPPED(address) && is_loopback_ipv4(address->s6_addr + 12));
}

static bool is_loopback_literal(const char *host) {
    struct addrinfo *parsed;
    if (getaddrinfo(host, nullptr, &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &parsed) != 0)
        return false;
    bool is_loopback = parsed->ai_family == AF_INET
                           ? is_loopback_ipv4(&((struct sockaddr_in *)parsed->ai_addr)->sin_addr)
                           : is_loopback_ipv6(&((struct sockaddr_in6 *)parsed->ai_addr)->sin6_addr);
    freeaddrinfo(parsed);
    return is_loopback;
}

/* /etc/hosts commonly maps ip6-localhost and the machine's own name to loopback. glibc's gethostent
 * lists ::1 as 127.0.0.1. */
static bool is_loopback_alias(const char *host) {
    bool is_alias = false;
    sethostent(0);
    for (const struct hostent *entry; !is_alias && (entry = gethostent());) {
        if (entry->h_addrtype != AF_INET || !is_loopback_ipv4(entry->h_addr_list[0]))
            continue;
        is_alias = strcasecmp(entry->h_name, host) == 0;
        for (char **alias = entry->h_aliases; *alias; alias++)
            is_alias |= strcasecmp(*alias, host) == 0;
    }
    endhostent();
    return is_alias;
}

bool is_loopback_host(const char *host) {
    const char *last_dot = strrchr(host, '.');
    return strcasecmp(last_dot ? last_dot + 1 : host, "localhost") == 0 ||
           is_loopback_literal(host) || is_loopback_alias(host);
}
