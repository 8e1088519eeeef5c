/* Identifies the local user at the other end of a TCP connection. */
#pragma once

#include <sys/types.h>

/* Returns the owner of the socket that the IPv4 socket `socket_fd` is connected to, or (uid_t)-1
 * if it has been closed, is on another machine, or the kernel has no sock_diag(7). */
uid_t get_peer_uid(int socket_fd);
