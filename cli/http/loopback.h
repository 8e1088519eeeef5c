/* Recognizes hosts that refer to this machine's loopback interface. */
#pragma once

/* `host` is a name or a numeric address, without brackets or a trailing dot. Sends no DNS query.
 * Not thread-safe. */
bool is_loopback_host(const char *host);
